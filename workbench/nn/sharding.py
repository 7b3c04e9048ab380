"""A row op on DTensors: each process computes the rows that it holds."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def is_sharded(tensor: Tensor) -> bool:
    """By name, as importing DTensor takes a second."""
    return type(tensor).__name__ == "DTensor"


def obstacle(tensors: Sequence[Any]) -> str | None:
    if not any(map(is_sharded, tensors)):
        return None
    if not all(map(is_sharded, tensors)):
        return "a DTensor beside a plain tensor"
    x = tensors[0]
    if any(tensor.device_mesh != x.device_mesh for tensor in tensors):
        return "DTensors of different meshes"
    if any(getattr(placement, "dim", None) in (-1, x.dim() - 1) for placement in x.placements):
        return "a DTensor whose rows are split between processes"
    return None


def on_shards(
    function: Callable[..., Sequence[Tensor]], rows: Sequence[Any], parameters: Sequence[Any]
) -> list[Tensor]:
    """The other `rows` and the results are laid out as the first is. Each process gets the parameters whole."""
    from torch.distributed.tensor import DTensor, Partial, Replicate

    x, mesh = rows[0], rows[0].device_mesh
    layout = [Replicate() if placement.is_partial() else placement for placement in x.placements]
    whole = [Replicate()] * mesh.ndim
    # A parameter's gradient is a sum over all rows, of which a process has its own part.
    parts = [Replicate() if placement.is_replicate() else Partial() for placement in layout]

    def local(tensor: Any, placements: Sequence[Any], gradient: Sequence[Any]) -> Tensor | None:
        return None if tensor is None else tensor.redistribute(mesh, placements).to_local(grad_placements=gradient)

    def joined(result: Tensor) -> Tensor:
        shape = x.shape[: result.dim()]
        return DTensor.from_local(result, mesh, layout, shape=shape, stride=torch.empty(shape, device="meta").stride())

    results = function(*(local(each, layout, layout) for each in rows), *(local(p, whole, parts) for p in parameters))
    return [joined(result) for result in results]
