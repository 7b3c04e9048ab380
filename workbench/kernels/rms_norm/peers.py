"""The public kernels that `--peers` enters, each called through its own documented function."""

import functools
from typing import Any

import torch
from torch import Tensor

from workbench.kernels.kernel import Function, Kernel
from workbench.kernels.rms_norm import pytorch


def add_then(norm: Function) -> Function:
    """The residual add as an unfused model does it."""

    def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        summed = x + residual
        return norm(summed, weight, eps), summed

    return add_rms_norm


def _torch_compile(weight_offset: float, round_first: bool) -> Kernel:
    """Compiled for each shape, as a model with static shapes gets it."""
    # Past its limit Dynamo would fall back to eager PyTorch, which would then be timed under this name.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1 << 16
    torch._functorch.config.donated_buffer = False  # the harness runs one backward graph many times

    def norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return pytorch.rms_norm(x, weight, eps, weight_offset, round_first)

    compile_ = functools.partial(torch.compile, fullgraph=True, dynamic=False)
    # Inductor drops a rounding between two fused steps unless told that it is part of the result.
    keep_rounding: dict[str, Any] = {"emulate_precision_casts": True}
    return Kernel(
        {
            "rms_norm": compile_(norm, options=keep_rounding if round_first else None),
            "add_rms_norm": compile_(add_then(norm), options=keep_rounding),
        }
    )


def _refusing(function: Function, *refusals: str) -> Function:
    """Turns a peer's way of declining a shape into ours."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            if any(words in repr(error) for words in refusals):
                raise NotImplementedError(f"refuses: {error}") from error
            raise

    return call


def _liger(weight_offset: float, round_first: bool) -> Kernel:
    from liger_kernel.transformers.functional import liger_fused_add_rms_norm, liger_rms_norm

    # in_place=True would overwrite the incoming gradient, which other uses of it may still need.
    options = {"offset": weight_offset, "casting_mode": "gemma" if weight_offset else "llama", "in_place": False}
    functions = {"rms_norm": liger_rms_norm, "add_rms_norm": liger_fused_add_rms_norm}
    return Kernel(
        {name: _refusing(functools.partial(f, **options), "exceeds the recommended") for name, f in functions.items()}
    )


def _cudnn(weight_offset: float, round_first: bool) -> Kernel:
    from cudnn.ops.norm import rms_norm

    if weight_offset or round_first:
        raise NotImplementedError("cuDNN's rms_norm has neither Llama's rounding nor Gemma's 1 + weight")
    norm = _refusing(lambda x, weight, eps: rms_norm(x, weight, eps=eps), "NotSupported", "NOT_SUPPORTED")
    return Kernel({"rms_norm": norm})


def load(name: str, on_gpu: bool, weight_offset: float, round_first: bool) -> Kernel:
    loaders = {"torch_compile": _torch_compile, "liger": _liger, "cudnn": _cudnn}
    try:
        kernel = loaders[name](weight_offset, round_first)
    except ImportError as error:
        raise NotImplementedError(f'not installed ({error}); pip install ".[peers]"') from error
    if not on_gpu:
        raise NotImplementedError("it needs a GPU")
    return kernel
