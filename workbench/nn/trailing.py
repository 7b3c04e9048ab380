"""A norm over several trailing dimensions is one over rows that hold them all."""

from collections.abc import Callable

from torch import Tensor


def over_trailing(norm: Callable[..., Tensor], x: Tensor, shape: tuple[int, ...], *parameters: Tensor | None) -> Tensor:
    """`norm` takes x and the parameters, and normalises the last dimension."""
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"x has shape {tuple(x.shape)}, which does not end in normalized_shape {shape}")
    if len(shape) == 1:
        return norm(x, *parameters)
    flat = (None if parameter is None else parameter.flatten() for parameter in parameters)
    return norm(x.flatten(-len(shape)), *flat).view(x.shape)
