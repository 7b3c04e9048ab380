"""`layer_norm`, and `LayerNorm`: `torch.nn.LayerNorm` with a choice of kernel."""

from typing import Any

import torch
from torch import Tensor

from workbench.kernels.launchers import Backend, backend, choose
from workbench.kernels.layer_norm import pytorch
from workbench.nn.arguments import check_kernel, check_parameter, check_rows, readable, readable_weight
from workbench.nn.launch_operator import Operator, wants_gradient
from workbench.nn.routing import Route
from workbench.nn.shortcuts import take
from workbench.nn.torch_internals import is_jit_tracing, is_transformed
from workbench.nn.trailing import over_trailing
from workbench.nn.transforms import pull_back_saved


def _backend(kernel: str, x: Tensor) -> Backend:
    return backend("layer_norm", choose(x) if kernel == "auto" else kernel, x.is_cuda)


def _allocate_forward(x: Tensor, weight: Any, bias: Any, eps: float, keeps_statistics: bool, *_: Any) -> list[Tensor]:
    y = x.new_empty(x.shape)
    return [y, x.new_empty((x.shape[:-1].numel(), 2), dtype=torch.float32)] if keeps_statistics else [y]


def _run_forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, keeps_statistics: bool, kernel: str
) -> list[Tensor]:
    """[y], or [y, statistics]: each row's mean and rstd."""
    if x.numel() == 0:
        return [output.zero_() for output in _allocate_forward(x, weight, bias, eps, keeps_statistics)]
    if weight is not None and bias is not None and weight.dtype != bias.dtype:
        weight, bias = weight.float(), bias.float()
    parameters = readable_weight(weight, x), readable_weight(bias, x)
    return _backend(kernel, x).forward(readable(x), *parameters, eps, keeps_statistics)


def _allocate_backward(x: Tensor, dy: Any, weight: Any, statistics: Any, needs_sums: bool, *_: Any) -> list[Tensor]:
    dtype = x.dtype if weight is not None and weight.dtype == x.dtype else torch.float32
    return [x.new_empty(x.shape), *(x.new_empty(x.shape[-1:], dtype=dtype) for _ in range(2 * needs_sums))]


def _run_backward(
    x: Tensor, dy: Tensor, weight: Tensor | None, statistics: Tensor, needs_sums: bool, kernel: str
) -> list[Tensor]:
    """[dx], or [dx, dw, db]. Those two have x's dtype if the weight has, and are otherwise fp32."""
    if x.numel() == 0:
        return [output.zero_() for output in _allocate_backward(x, dy, weight, statistics, needs_sums)]
    launch = _backend(kernel, x).backward
    return launch(readable(x), dy.contiguous(), readable_weight(weight, x), statistics.contiguous(), needs_sums)


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    x, weight, bias, ctx.eps, _, ctx.kernel = inputs
    ctx.save_for_backward(x, weight, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # or a launch would make zeros for the statistics
    ctx.needs_dw, ctx.needs_db = (parameter is not None and parameter.requires_grad for parameter in (weight, bias))
    ctx.has_mixed_dtypes = weight is not None and bias is not None and weight.dtype != bias.dtype


def _differentiate(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    """Autograd casts dw and db to their parameters' dtypes."""
    x, weight, *kept = ctx.saved_tensors
    if grads[0] is None:
        return (None,) * 6
    # A program that was exported with no gradient in view has kept none.
    statistics = kept[0] if kept else FORWARD(x.detach(), None, None, ctx.eps, True, ctx.kernel)[1]
    weight = weight.float() if ctx.has_mixed_dtypes else weight
    dx, *sums = BACKWARD(x, grads[0], weight, statistics, ctx.needs_dw or ctx.needs_db, ctx.kernel)
    return dx, sums[0] if ctx.needs_dw else None, sums[1] if ctx.needs_db else None, None, None, None


def _formula(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, _: bool) -> list[Tensor]:
    return [pytorch.layer_norm(x, weight, bias, eps)]


def _differentiate_formula(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    """No gradient depends on the bias, so zeros stand for it."""
    x, weight, *_ = ctx.saved_tensors
    bias = x.new_zeros(x.shape[-1:], dtype=torch.float32, requires_grad=not is_transformed()) if ctx.needs_db else None
    return *pull_back_saved(ROUTE.in_pytorch, [x, weight, bias, ctx.eps, False], grads[:1]), None


FORWARD = Operator("layer_norm", _run_forward, _allocate_forward)
BACKWARD = Operator("layer_norm_backward", _run_backward, _allocate_backward)
FORWARD.define_gradient(_save, _differentiate, _differentiate_formula)
ROUTE = Route(FORWARD, _formula, rows=1, tensors=3, keeps_statistics=True, backend=_backend)


def layer_norm_arguments(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, kernel: str
) -> tuple[Any, ...]:
    # torch.jit.trace runs it again with no gradient, and expects the same call.
    return x, weight, bias, eps, wants_gradient(x, weight, bias) or is_jit_tracing(), kernel


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, *, kernel: str = "auto"
) -> Tensor:
    """(x - mean(x)) * rsqrt(variance(x) + eps) * weight + bias over the last dimension, computed in fp32.

    The result has x's dtype, also with fp32 parameters and under autocast.

    Args:
        kernel: as for `rms_norm`.
    """
    call = "layer_norm", eps, kernel, bias is None
    if results := take(call, (x, weight, bias)):
        return results[0]
    check_rows("x", x)
    check_parameter("weight", weight, "x", x)
    check_parameter("bias", bias, "x", x)
    if not eps >= 0:
        raise ValueError(f"eps is {eps}, but must be 0 or more")
    check_kernel(kernel)
    return ROUTE.keeping(call, *layer_norm_arguments(x, weight, bias, float(eps), kernel))[0]


def layer_norm_trailing(
    x: Tensor, shape: tuple[int, ...], weight: Tensor | None, bias: Tensor | None, eps: float, kernel: str
) -> Tensor:
    """`layer_norm` over all of the trailing dimensions `shape`."""
    return over_trailing(lambda rows, w, b: layer_norm(rows, w, b, eps, kernel=kernel), x, shape, weight, bias)


torch.fx.wrap("layer_norm_trailing")  # one node of a traced graph


class LayerNorm(torch.nn.LayerNorm):
    """Takes the arguments and the state dict of `torch.nn.LayerNorm`, and the `kernel` of `layer_norm`."""

    def __init__(
        self,
        normalized_shape: int | list[int] | torch.Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        kernel: str = "auto",
    ) -> None:
        check_kernel(kernel)
        super().__init__(normalized_shape, eps, elementwise_affine, bias, device, dtype)
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm_trailing(x, self.normalized_shape, self.weight, self.bias, self.eps, self.kernel)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, kernel={self.kernel!r}"
