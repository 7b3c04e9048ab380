"""RMSNorm's kernels as operators, with their gradient and their formula."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from workbench.kernels.rms_norm import pytorch
from workbench.kernels.rms_norm.backends import Backend, backend, choose, takes_mixed_dtypes
from workbench.nn.arguments import readable, readable_weight
from workbench.nn.launch_operator import Operator
from workbench.nn.routing import Route
from workbench.nn.transforms import pull_back_saved


def _backend(kernel: str, x: Tensor) -> Backend:
    return backend(choose(x) if kernel == "auto" else kernel, x.is_cuda)


def _narrowed(
    norm: Callable[[Tensor | None], Tensor], weight: Tensor | None, offset: float, round_first: bool, dtype: torch.dtype
) -> Tensor:
    """y in a 16-bit dtype, from a norm that takes a weight and gives fp32."""
    if weight is None or not round_first:
        return norm(None if weight is None else weight.float()).to(dtype)
    return (norm(None).to(dtype) * (weight.float() + offset)).to(dtype)


def run_forward(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    eps: float,
    weight_offset: float,
    round_first: bool,
    kernel: str,
) -> list[Tensor]:
    """[y], or with a residual [y, summed]."""
    if x.numel() == 0:
        return _forward_outputs(x, residual)
    is_mixed = residual is not None and residual.dtype != x.dtype
    kernel = choose(x, is_mixed) if kernel == "auto" else kernel
    if residual is not None and is_mixed and not takes_mixed_dtypes(kernel):
        summed = (x + residual).contiguous()

        def norm(own: Tensor | None) -> Tensor:
            return run_forward(summed, None, own, eps, weight_offset, False, kernel)[0]

        return [_narrowed(norm, weight, weight_offset, round_first, x.dtype), summed]
    launch = backend(kernel, x.is_cuda).forward
    residual = None if residual is None else residual.contiguous()
    return launch(readable(x), residual, readable_weight(weight, x), eps, weight_offset, round_first)


def run_backward(
    x: Tensor,
    dy: Tensor,
    dsummed: Tensor | None,
    weight: Tensor | None,
    eps: float,
    weight_offset: float,
    needs_dw: bool,
    kernel: str,
) -> list[Tensor]:
    """[dx], or [dx, dw]."""
    if x.numel() == 0:
        return [output.zero_() for output in _backward_outputs(x, dy, dsummed, weight, eps, weight_offset, needs_dw)]
    is_mixed = dy.dtype != x.dtype  # x is an fp32 sum
    kernel = choose(x, is_mixed) if kernel == "auto" else kernel
    if is_mixed and not takes_mixed_dtypes(kernel):
        dy = dy.to(x.dtype)
    launch = backend(kernel, x.is_cuda).backward
    dsummed = None if dsummed is None else dsummed.contiguous()
    grads = launch(readable(x), dy.contiguous(), dsummed, readable_weight(weight, x), eps, weight_offset, needs_dw)
    if needs_dw and weight is not None and grads[1].dtype != weight.dtype:
        grads[1] = grads[1].to(weight.dtype)
    return grads


def _forward_outputs(x: Tensor, residual: Tensor | None, *_: Any) -> list[Tensor]:
    return [like.new_empty(x.shape) for like in ([x] if residual is None else [x, residual])]


def _backward_outputs(
    x: Tensor, dy: Tensor, dsummed: Any, weight: Any, eps: float, weight_offset: float, needs_dw: bool, *_: Any
) -> list[Tensor]:
    return [like.new_empty(like.shape) for like in ([x, weight] if needs_dw else [x])]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    """Keeps what was normalised, and the weight. The kernels compute rstd again."""
    x, residual, weight, ctx.eps, ctx.weight_offset, _, ctx.kernel = inputs
    ctx.save_for_backward(x if residual is None else output[1], weight)
    ctx.needs_dw = weight is not None and weight.requires_grad


def _gradients(dx: Tensor | None, dw: Tensor | None, has_residual: bool) -> tuple[Tensor | None, ...]:
    """Beside an fp32 residual, autograd casts the first to x's dtype."""
    return dx, dx if has_residual else None, dw, None, None, None, None


def _differentiate(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    dy, dsummed = grads[0], grads[1] if len(grads) > 1 else None
    results = BACKWARD(x, dy, dsummed, weight, ctx.eps, ctx.weight_offset, ctx.needs_dw, ctx.kernel)
    return _gradients(results[0], results[1] if ctx.needs_dw else None, dsummed is not None)


def _formula(
    x: Tensor, residual: Tensor | None, weight: Tensor | None, eps: float, weight_offset: float, round_first: bool
) -> list[Tensor]:
    summed = x if residual is None else x + residual
    if summed.dtype == x.dtype:
        y = pytorch.rms_norm(summed, weight, eps, weight_offset, round_first)
    else:
        norm = partial(pytorch.rms_norm, summed, eps=eps, weight_offset=weight_offset)
        y = _narrowed(norm, weight, weight_offset, round_first, x.dtype)
    return [y] if residual is None else [y, summed.contiguous()]


def _differentiate_formula(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    arguments = [x, None, weight, ctx.eps, ctx.weight_offset, False]
    dx, _, dw, *_ = pull_back_saved(ROUTE.in_pytorch, arguments, [grads[0].to(x.dtype)])
    return _gradients(dx + grads[1] if len(grads) > 1 else dx, dw, len(grads) > 1)


FORWARD = Operator("rms_norm", run_forward, _forward_outputs)
BACKWARD = Operator("rms_norm_backward", run_backward, _backward_outputs)
FORWARD.define_gradient(_save, _differentiate, _differentiate_formula)
ROUTE = Route(FORWARD, _formula, rows=2, tensors=3, backend=_backend)
