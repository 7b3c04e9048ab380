"""The kernels as `torch.library` operators, and their one autograd definition."""

from typing import Any

import torch
from torch import Tensor

from workbench.kernels.rms_norm.backends import backend, choose
from workbench.nn.arguments import readable, readable_weight
from workbench.nn.torch_internals import needs_dispatcher as needs_dispatcher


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
    launch = backend(choose(x) if kernel == "auto" else kernel, x.is_cuda).forward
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
    launch = backend(choose(x) if kernel == "auto" else kernel, x.is_cuda).backward
    dsummed = None if dsummed is None else dsummed.contiguous()
    grads = launch(readable(x), dy.contiguous(), dsummed, readable_weight(weight, x), eps, weight_offset, needs_dw)
    if needs_dw and weight is not None and grads[1].dtype != weight.dtype:
        grads[1] = grads[1].to(weight.dtype)
    return grads


forward_op = torch.library.custom_op("workbench::rms_norm", run_forward, mutates_args=())
backward_op = torch.library.custom_op("workbench::rms_norm_backward", run_backward, mutates_args=())


def _forward_outputs(x: Tensor, residual: Tensor | None, *_: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for _ in range(1 if residual is None else 2)]


def _backward_outputs(
    x: Tensor, dy: Tensor, dsummed: Any, weight: Any, eps: float, weight_offset: float, needs_dw: bool, *_: Any
) -> list[Tensor]:
    return [like.new_empty(like.shape) for like in ([x, weight] if needs_dw else [x])]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    """Keeps what was normalised, and the weight. The kernels compute rstd again."""
    x, residual, weight, ctx.eps, ctx.weight_offset, _, ctx.kernel = inputs
    ctx.save_for_backward(x if residual is None else output[1], weight)
    ctx.needs_dw = weight is not None and weight.requires_grad


def _differentiate(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    dy, dsummed = grads[0], grads[1] if len(grads) > 1 else None
    # With create_graph=True the operator is recorded. It has no derivative, so taking one raises.
    run = backward_op if torch.is_grad_enabled() or needs_dispatcher(dy) else run_backward
    results = run(x, dy, dsummed, weight, ctx.eps, ctx.weight_offset, ctx.needs_dw, ctx.kernel)
    dx, dw = results[0], results[1] if ctx.needs_dw else None
    return dx, None if dsummed is None else dx, dw, None, None, None, None


forward_op.register_fake(_forward_outputs)
backward_op.register_fake(_backward_outputs)
forward_op.register_autograd(_differentiate, setup_context=_save)


class EagerNorm(torch.autograd.Function):
    """The same two functions without the dispatcher, for eager training."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        output = run_forward(*inputs)
        _save(ctx, inputs, output)
        return tuple(output)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, grads)
