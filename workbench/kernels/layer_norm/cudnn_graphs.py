"""cuDNN's LayerNorm through its graph API.

The frontend's ready-made op casts the weight and the bias to fp32 in every call, and beside a 16-bit x that
takes cuDNN off its fast kernels. Here they keep their dtype.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import cudnn
import torch
from torch import Tensor

_TYPES = {
    torch.float32: cudnn.data_type.FLOAT,
    torch.bfloat16: cudnn.data_type.BFLOAT16,
    torch.float16: cudnn.data_type.HALF,
}
_Form = tuple[int, int, torch.dtype]  # rows, columns and dtype
_Build = Callable[..., Sequence[Any]]


@functools.cache
def _handle(device: torch.device) -> Any:
    with torch.cuda.device(device):
        return cudnn.create_handle()


def _forward(graph: Any, x: Any, weight: Any, bias: Any, eps: Any) -> Sequence[Any]:
    phase = cudnn.norm_forward_phase.INFERENCE
    return list(graph.layernorm(norm_forward_phase=phase, input=x, scale=weight, bias=bias, epsilon=eps))[:1]


def _forward_with_statistics(graph: Any, x: Any, weight: Any, bias: Any, eps: Any) -> Sequence[Any]:
    phase = cudnn.norm_forward_phase.TRAINING
    return list(graph.layernorm(norm_forward_phase=phase, input=x, scale=weight, bias=bias, epsilon=eps))


def _backward(graph: Any, dy: Any, x: Any, weight: Any, mean: Any, rstd: Any) -> Sequence[Any]:
    return list(graph.layernorm_backward(grad=dy, input=x, scale=weight, mean=mean, inv_variance=rstd))


@functools.cache
def _plan(
    build: _Build, inputs: tuple[_Form | None, ...], outputs: tuple[torch.dtype, ...], device: torch.device
) -> tuple[Any, list[Any]]:
    """The built graph, and its inputs and outputs. An input with no form is a number on the host."""
    fp32 = cudnn.data_type.FLOAT
    graph = cudnn.pygraph(handle=_handle(device), intermediate_data_type=fp32, compute_data_type=fp32)
    given = []
    for form in inputs:
        rows, columns, dtype = form or (1, 1, torch.float32)
        layout = {"dim": [rows, columns, 1, 1], "stride": [columns, 1, 1, 1]}
        given.append(graph.tensor(**layout, data_type=_TYPES[dtype], is_pass_by_value=not form))
    made = build(graph, *given)
    for tensor, dtype in zip(made, outputs, strict=True):
        tensor.set_output(True).set_data_type(_TYPES[dtype])
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    return graph, [*given, *made]


def _run(build: _Build, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    device = inputs[0].device
    forms = tuple((t.numel() // t.shape[-1], t.shape[-1], t.dtype) if t.is_cuda else None for t in inputs)
    graph, places = _plan(build, forms, tuple(t.dtype for t in outputs), device)
    cudnn.set_stream(handle=_handle(device), stream=torch.cuda.current_stream(device).cuda_stream)
    workspace = torch.empty(max(1, graph.get_workspace_size()), dtype=torch.uint8, device=device)
    graph.execute(dict(zip(places, [*inputs, *outputs], strict=True)), workspace, handle=_handle(device))


def _on_host(eps: float) -> Tensor:
    return torch.tensor([[[[eps]]]], dtype=torch.float32, device="cpu")


class _Trained(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        y = torch.empty_like(x)
        mean, rstd = (x.new_empty((x.numel() // x.shape[-1], 1), dtype=torch.float32) for _ in range(2))
        _run(_forward_with_statistics, [x, weight, bias, _on_host(eps)], [y, mean, rstd])
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, rstd = ctx.saved_tensors
        gradients = [torch.empty_like(like) for like in (x, weight, weight)]
        _run(_backward, [dy.contiguous(), x, weight, mean, rstd], gradients)
        return *gradients, None


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    x = x.contiguous()
    if torch.is_grad_enabled() and any(t.requires_grad for t in (x, weight, bias)):
        return _Trained.apply(x, weight, bias, eps)  # type: ignore[no-any-return]
    y = torch.empty_like(x)
    _run(_forward, [x, weight, bias, _on_host(eps)], [y])
    return y
