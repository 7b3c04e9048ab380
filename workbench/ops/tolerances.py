"""The terms that every op's tolerance is made of. docs/validation.md derives them."""

import torch


def summation(width: int) -> float:
    """The relative error allowed to fp32 arithmetic on a row of this width."""
    return max(1e-5, width * 2.0**-30)


def rounding(dtype: torch.dtype) -> float:
    """Two roundings to a 16-bit type, as in Llama's order, and a little to spare."""
    return 0.0 if dtype == torch.float32 else 1.05 * torch.finfo(dtype).eps


def subnormal(dtype: torch.dtype) -> float:
    """The smallest positive value. Near zero, rounding errors no longer shrink with the result."""
    return torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps


def underflow(dtype: torch.dtype) -> float:
    """What a result may lose near zero. fp32 arithmetic may flush a subnormal factor that is scaled up afterwards."""
    return max(subnormal(dtype), 2.0**-100)
