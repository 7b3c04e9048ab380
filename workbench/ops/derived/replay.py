"""Runs a tape in FP64: exactly, or with a random error on each step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from workbench.ops.derived.noise import Noise
from workbench.ops.derived.tape import Step, Tape, Value, tensors_in
from workbench.torch_internals import tree_map_only

_TIE_NOISE = 1e-13  # enough to part equal scores, and no others
_aten = torch.ops.aten
# In FP64, or on another device, a result may have strides that the recorded view does not fit.
_SUBSTITUTES = {_aten.view.default: _aten.reshape.default, _aten._unsafe_view.default: _aten.reshape.default}


def widest(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


@dataclass(frozen=True)
class Shaker:
    plan: Mapping[Step, Noise]
    generator: torch.Generator
    amplitude: float  # of each error, in standard deviations. Two runs that differ in its sign mirror each other

    def _errors(self, like: Tensor, sigma: float) -> Tensor:
        normal = torch.randn(like.shape, generator=self.generator, dtype=torch.float32, device=like.device)
        return normal.double().mul_(self.amplitude * sigma)

    def shake(self, tensor: Tensor, sigma: float) -> Tensor:
        """By a product, which leaves zeros and infinities as they are."""
        return tensor.mul_(self._errors(tensor, sigma).add_(1))

    def shake_result(self, tensor: Tensor, sigma: float, noise: Noise) -> None:
        self.shake(tensor, sigma)
        if noise.absolute or noise.underflow:
            tensor.addcmul_(self._errors(tensor, noise.absolute + noise.underflow), tensor != 0)


@contextmanager
def _default_fp64() -> Iterator[None]:
    """For a constant that names no dtype, and for the quotient of two integers."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_default_dtype(usual)


class _Replay:
    def __init__(self, device: torch.device, shaker: Shaker | None) -> None:
        self.device, self.shaker = device, shaker
        self.tensors: dict[Value, Tensor] = {}

    def tensor(self, value: Value) -> Tensor:
        if value not in self.tensors:
            assert value.constant is not None
            self.tensors[value] = value.constant.to(self.device, widest(value.dtype), copy=True)
        return self.tensors[value]

    def call(self, step: Step, shaken: Mapping[Value, float]) -> list[Tensor]:
        def argument(leaf: Any) -> Any:
            if not isinstance(leaf, Value):
                return widest(leaf) if isinstance(leaf, torch.dtype) else self.device
            tensor = self.tensor(leaf)
            if self.shaker and leaf in shaken:
                return self.shaker.shake(tensor if leaf in step.written else tensor.clone(), shaken[leaf])
            return tensor

        args, kwargs = tree_map_only((Value, torch.dtype, torch.device), argument, (step.args, step.kwargs))
        operator: Any = _SUBSTITUTES.get(step.operator, step.operator)
        return tensors_in(operator(*args, **kwargs))

    def run(self, step: Step) -> None:
        noise = self.shaker.plan.get(step, Noise()) if self.shaker else Noise()
        results = self.call(step, noise.operands)
        if noise.breaks_ties and step.operands[0].is_inexact:
            results[-1] = self.call(step, {step.operands[0]: _TIE_NOISE})[-1]
        for value, result in zip(step.results, results, strict=True):
            if self.shaker and value in noise.results:
                self.shaker.shake_result(result, noise.results[value], noise)
            if value.is_inexact and value.dtype.itemsize == 1 and not step.operator.is_view:
                result.copy_(result.to(value.dtype))  # to fp8 is quantisation: part of the op, and no error
            self.tensors[value] = result


def replay(
    tape: Tape, inputs: Sequence[Tensor], wanted: Sequence[Value], device: torch.device, shaker: Shaker | None = None
) -> list[Tensor]:
    state = _Replay(device, shaker)
    with _default_fp64():
        for value, tensor in zip(tape.inputs, inputs, strict=True):
            state.tensors[value] = tensor.to(device, widest(value.dtype), copy=True)
        for step in tape.steps:
            state.run(step)
            for value in (*step.operands, *step.results):
                if tape.last_uses[value] is step and value not in wanted:
                    state.tensors.pop(value, None)
        return [state.tensor(value) for value in wanted]
