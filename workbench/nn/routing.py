"""The one place that decides who computes a call: our kernel, our kernel on each shard, or PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from workbench.kernels.launchers import Backend
from workbench.nn import sharding
from workbench.nn.launch_operator import Operator, wants_gradient
from workbench.nn.memory import is_dense
from workbench.nn.shortcuts import Launch, keep
from workbench.nn.torch_internals import is_direct, is_opaque, is_transformed
from workbench.nn.transforms import Transformed


def obstacle(tensors: Sequence[Tensor | None]) -> str | None:
    """What our kernels cannot take among these, if anything. The first is the one whose rows are reduced."""
    given = [tensor for tensor in tensors if tensor is not None]
    for tensor in given:
        if tensor.dtype == torch.float64:
            return "float64"
        if tensor.is_nested or tensor.layout != torch.strided:
            return "a nested or sparse tensor"
        if tensor.device.type not in ("cuda", "cpu", "meta"):
            return f"a tensor on {tensor.device}"
        if is_opaque(tensor) and not sharding.is_sharded(tensor):
            return f"a {type(tensor).__name__}"
    return sharding.obstacle(given)


@dataclass(frozen=True)
class Route:
    """Is called with the operator's arguments: tensors with rows, then parameters, options and the kernel's name."""

    operator: Operator
    formula: Callable[..., Sequence[Tensor]]  # in PyTorch; it takes all of those but the name
    rows: int  # how many of the arguments share their leading dimensions with the results
    tensors: int  # how many are tensors, or None in place of one
    keeps_statistics: bool = False  # the operator's second output is for its backward alone
    serves_the_cpu: bool = False  # under `auto`
    backend: Callable[[str, Tensor], Backend] | None = None  # of a kernel for this x, if calls may be kept

    def _is_for_pytorch(self, x: Tensor, kernel: str) -> bool:
        return kernel == "torch" or (kernel == "auto" and not (x.is_cuda or self.serves_the_cpu))

    def bare_launch(self, *arguments: Any) -> Launch | None:
        """What this call comes to, if that is one launcher on these very tensors, with nothing before or after."""
        x, tensors, kernel = arguments[0], arguments[: self.tensors], arguments[-1]
        if not self.backend or self._is_for_pytorch(x, kernel) or wants_gradient(*tensors) or not is_direct(tensors):
            return None
        is_ready = all(each is None or (each.dtype == x.dtype and is_dense(each)) for each in tensors)
        if not is_ready or x.dtype == torch.float64 or not x.numel():
            return None
        return Launch(self.backend(kernel, x).forward, arguments[self.tensors : -1])

    def keeping(self, call: tuple[Any, ...], *arguments: Any) -> Sequence[Tensor]:
        """Makes the call, and keeps a shortcut for the next."""
        results = self(*arguments)
        keep(call, arguments[: self.tensors], self.bare_launch(*arguments))
        return results

    def launch(self, *arguments: Any) -> Sequence[Tensor]:
        return self._results(self.operator(*arguments))

    def _results(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return [outputs[0], *outputs[2:]] if self.keeps_statistics else outputs

    def in_pytorch(self, *arguments: Any) -> Sequence[Tensor]:
        with torch.autocast("cuda" if arguments[0].is_cuda else "cpu", enabled=False):
            return self.formula(*arguments)

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        x, tensors, kernel = arguments[0], arguments[: self.tensors], arguments[-1]
        if self._is_for_pytorch(x, kernel):
            return self.in_pytorch(*arguments[:-1])
        if is_direct(tensors) and x.dtype != torch.float64:
            return self._results((self.operator.record if wants_gradient(*tensors) else self.operator.run)(*arguments))

        found = obstacle(tensors)
        if kernel == "auto" and (found or is_transformed()):
            return self.in_pytorch(*arguments[:-1])
        if found:
            raise TypeError(f'{kernel} cannot take {found}; kernel="auto" leaves that to PyTorch')
        options = arguments[self.tensors :]
        if sharding.is_sharded(x):
            return sharding.on_shards(lambda *own: self(*own, *options), tensors[: self.rows], tensors[self.rows :])
        if is_transformed():
            return Transformed.apply(self, *arguments)  # type: ignore[no-any-return]
        return self.launch(*arguments)
