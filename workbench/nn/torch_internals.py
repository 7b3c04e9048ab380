"""What the library must know of PyTorch's state, and can learn only from private names. No other module has any."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from workbench.errors import EnvironmentFailure


def _is_transformed() -> bool:
    """Whether torch.func, make_fx or torch.jit.trace is watching."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
        or torch._C._is_tracing()
    )


def needs_dispatcher(x: Tensor, *others: object) -> bool:
    """Whether something is tracing this call, or wraps a tensor. If not, the operator's cost in Python can be saved."""
    if torch.compiler.is_compiling() or type(x) is not Tensor or x.is_meta or _is_transformed():
        return True
    return any(isinstance(other, Tensor) and type(other) not in (Tensor, torch.nn.Parameter) for other in others)


def in_forward_mode() -> bool:
    """Whether a tensor may carry a tangent."""
    return forward_ad._current_level >= 0


try:
    _is_transformed()
    in_forward_mode()
except AttributeError as error:
    raise EnvironmentFailure(f"torch {torch.__version__} lacks a name that torch 2.11 to 2.14 have: {error}") from error
