"""The public kernels that `--peers` enters, each called through its own documented function."""

import functools

from torch import Tensor

from workbench.kernels.kernel import Function, Kernel
from workbench.kernels.public import loading_a_peer, refusing
from workbench.kernels.rms_norm import pytorch
from workbench.torch_internals import compile_for_each_shape


def add_then(norm: Function) -> Function:
    """The residual add as an unfused model does it."""

    def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        summed = x + residual
        return norm(summed, weight, eps), summed

    return add_rms_norm


def _torch_compile(weight_offset: float, round_first: bool) -> Kernel:
    """Compiled for each shape, as a model with static shapes gets it."""

    def norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return pytorch.rms_norm(x, weight, eps, weight_offset, round_first)

    adding = compile_for_each_shape(add_then(norm), keep_roundings=True)
    return Kernel({"rms_norm": compile_for_each_shape(norm, keep_roundings=round_first), "add_rms_norm": adding})


def _liger(weight_offset: float, round_first: bool) -> Kernel:
    from liger_kernel.transformers.functional import liger_fused_add_rms_norm, liger_rms_norm

    # in_place=True would overwrite the incoming gradient, which other uses of it may still need.
    options = {"offset": weight_offset, "casting_mode": "gemma" if weight_offset else "llama", "in_place": False}
    functions = {"rms_norm": liger_rms_norm, "add_rms_norm": liger_fused_add_rms_norm}
    return Kernel(
        {name: refusing(functools.partial(f, **options), "exceeds the recommended") for name, f in functions.items()}
    )


def _cudnn(weight_offset: float, round_first: bool) -> Kernel:
    from cudnn.ops.norm import rms_norm

    if weight_offset or round_first:
        raise NotImplementedError("cuDNN's rms_norm has neither Llama's rounding nor Gemma's 1 + weight")
    norm = refusing(lambda x, weight, eps: rms_norm(x, weight, eps=eps), "NotSupported", "NOT_SUPPORTED")
    return Kernel({"rms_norm": norm})


def load(name: str, on_gpu: bool, weight_offset: float, round_first: bool) -> Kernel:
    loaders = {"torch_compile": _torch_compile, "liger": _liger, "cudnn": _cudnn}
    with loading_a_peer(on_gpu):
        return loaders[name](weight_offset, round_first)
