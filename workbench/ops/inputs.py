"""One call's arguments, and the fixtures that are made of them."""

import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.ops.shape import Shape
from workbench.ops.tensors import CPU, is_real


@dataclass(frozen=True)
class Inputs:
    values: Mapping[str, Any]  # tensors, numbers and None, by name, in the order in which they are passed
    shape: Shape
    dtype: torch.dtype  # that they were asked for in; a tensor may have another
    weights: tuple[str, ...] = ()  # those that a model keeps from one call to the next
    differentiated: tuple[str, ...] = ()  # those that have a gradient, if not all that can
    redrawn: bool = False  # the weights are not those that the op gave

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["values"][name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def device(self) -> torch.device:
        return next((tensor.device for tensor in self.tensors().values()), CPU)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.values.items() if isinstance(value, Tensor)}

    def activations(self) -> dict[str, Tensor]:
        """The tensors that are new in every call."""
        return {name: tensor for name, tensor in self.tensors().items() if name not in self.weights}

    def replace(self, **fields: Any) -> "Inputs":
        return Inputs(**vars(self) | fields)

    def updated(self, values: Mapping[str, Any]) -> "Inputs":
        return self.replace(values={**self.values, **values})

    def scaled(self, factor: float) -> "Inputs":
        return self.updated({name: each * factor for name, each in self.activations().items() if is_real(each)})

    def with_rows_scaled(self, names: Iterable[str], seed: int) -> "Inputs":
        """Each by a factor from 1 to 2. A factor that rows share can make honest roundings lean one way."""
        scaled = {}
        for name in names:
            x, generator = self.values[name], torch.Generator().manual_seed(seed)
            scaled[name] = (x * torch.rand(*x.shape[:-1], 1, generator=generator).exp2().to(x.device)).to(x.dtype)
        return self.updated(scaled)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Inputs":
        return self.updated({name: function(tensor) for name, tensor in self.tensors().items()})


@dataclass(frozen=True)
class Fixture:
    name: str
    inputs: Inputs
    probes_state: bool = False  # it repeats part of the fixture before it, to show a kernel that remembers
    is_variation: bool = False  # the bench made it up, so it may lie outside the op's domain
    redraw: Callable[[int], Inputs] | None = None  # others like these, by seed, if these are to show a bias
    is_differentiable: bool = True


def seed_for(*facts: object) -> int:
    return zlib.crc32(" ".join(map(str, facts)).encode())


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """For users' code, which draws from the global generators."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        yield
