"""`softmax` and `log_softmax`."""

from typing import Any

import torch
from torch import Tensor

from workbench.kernels.launchers import Backend, backend, choose
from workbench.nn.arguments import check_floating, check_kernel, check_rows, readable
from workbench.nn.launch_operator import Operator
from workbench.nn.routing import Route


def _backend(kernel: str, x: Tensor) -> Backend:
    return backend("softmax", choose(x) if kernel == "auto" else kernel, x.is_cuda)


def _allocate(x: Tensor, *_: Any) -> list[Tensor]:
    return [x.new_empty(x.shape)]


def _run_forward(x: Tensor, log: bool, kernel: str) -> list[Tensor]:
    return _backend(kernel, x).forward(readable(x), log) if x.numel() else _allocate(x)


def _run_backward(y: Tensor, dy: Tensor, log: bool, kernel: str) -> list[Tensor]:
    return _backend(kernel, y).backward(readable(y), dy.contiguous(), log) if y.numel() else _allocate(y)


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    _, ctx.log, ctx.kernel = inputs
    ctx.save_for_backward(output[0])


def _differentiate(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    (dx,) = BACKWARD(ctx.saved_tensors[0], grads[0], ctx.log, ctx.kernel)
    return dx, None, None


def _formula(x: Tensor, log: bool, dim: int = -1) -> list[Tensor]:
    return [(torch.log_softmax if log else torch.softmax)(x, dim, dtype=x.dtype)]  # the dtype overrules autocast


def _differentiate_formula(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    y, dy = ctx.saved_tensors[0].float(), grads[0].float()
    dx = dy - y.exp() * dy.sum(-1, keepdim=True) if ctx.log else y * (dy - (y * dy).sum(-1, keepdim=True))
    return dx.to(grads[0].dtype), None, None


FORWARD = Operator("softmax", _run_forward, _allocate)
BACKWARD = Operator("softmax_backward", _run_backward, _allocate)
FORWARD.define_gradient(_save, _differentiate, _differentiate_formula)
ROUTE = Route(FORWARD, _formula, rows=1, tensors=1)


def _softmax(x: Tensor, dim: int, log: bool, kernel: str) -> Tensor:
    check_floating("x", x)
    dims = max(1, x.dim())
    if not isinstance(dim, int) or not -dims <= dim < dims:
        raise IndexError(f"dim is {dim!r}, but x has shape {tuple(x.shape)}")
    check_kernel(kernel)
    if kernel == "torch" or (kernel == "auto" and not x.is_cuda):  # PyTorch takes any dimension with no copy
        return _formula(x, log, dim)[0]
    if x.dim() == 0:
        return _softmax(x[None], 0, log, kernel)[0]
    if dim % dims != dims - 1:
        return _softmax(x.movedim(dim, -1), -1, log, kernel).movedim(-1, dim).contiguous()
    check_rows("x", x)
    return ROUTE(x, log, kernel)[0]


def softmax(x: Tensor, dim: int = -1, *, kernel: str = "auto") -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`, computed in fp32.

    The result has x's dtype, also under autocast. Any dimension but the last costs two copies.

    Args:
        kernel: as for `rms_norm`.
    """
    return _softmax(x, dim, False, kernel)


def log_softmax(x: Tensor, dim: int = -1, *, kernel: str = "auto") -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return _softmax(x, dim, True, kernel)
