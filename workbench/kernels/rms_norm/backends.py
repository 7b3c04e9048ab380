"""Our four kernels behind one calling convention, and the rule by which `auto` picks among them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from workbench.errors import EnvironmentFailure
from workbench.kernels.registry import OURS

Launcher = Callable[..., list[Tensor]]


@dataclass(frozen=True)
class Backend:
    forward: Launcher  # (x, residual, weight, eps, weight_offset, round_first) -> [y] or [y, summed]
    backward: Launcher  # (x, dy, dsummed, weight, eps, weight_offset, needs_dw) -> [dx] or [dx, dw]


def triton_launcher(name: str) -> Launcher:
    module = import_module(f"workbench.triton_kernels.rms_norm.{name.removeprefix('rmsnorm_')}")
    launcher: Launcher = getattr(module, name)
    return launcher


def _triton(name: str, on_gpu: bool) -> Launcher:
    launcher = triton_launcher(name)

    def launch(x: Tensor, *arguments: Any) -> list[Tensor]:
        with torch.cuda.device(x.get_device()):  # Triton launches on the current device, wherever x is
            return launcher(x, *arguments)

    if on_gpu:
        return launch
    from workbench.emulating.interpreter import interpreted

    return interpreted()(launcher)


def _cuda(name: str, on_gpu: bool) -> Launcher:
    from workbench.building.extension import extension

    launcher: Launcher = getattr(extension("rms_norm", on_gpu), name).default
    return launcher


@functools.cache
def backend(kernel: str, on_gpu: bool) -> Backend:
    """Builds the kernel if need be. For CPU tensors it is emulated."""
    entry = OURS[kernel]
    find = _cuda if entry.language == "CUDA" else _triton
    backward, two_stage = find("rmsnorm_backward", on_gpu), entry.strategy == "two_stage"
    return Backend(find(f"rmsnorm_{entry.strategy}", on_gpu), lambda *arguments: backward(*arguments, two_stage))


@functools.cache
def _can_build_cuda() -> bool:
    from workbench.building.cache import installed_architectures
    from workbench.building.toolchain import require_cxx, require_nvcc

    try:
        require_nvcc(installed_architectures(), torch.version.cuda)
        require_cxx()
    except EnvironmentFailure:
        return False
    return True


def choose(x: Tensor) -> str:
    """What `auto` runs on a GPU tensor: the fused kernel, unless a few wide rows would leave the GPU idle."""
    language, width = "cuda" if _can_build_cuda() else "triton", x.shape[-1]
    if width <= 16384:  # here the number of rows must not matter, or a row's bits would depend on it
        return f"{language}_fused"
    card, rows = torch.cuda.get_device_properties(x.device), x.numel() // width
    if language == "cuda" and card.major >= 9:  # a cluster shares the row
        is_idle = width * x.element_size() > 1 << 20 and rows < 8
    else:
        is_idle = rows < card.multi_processor_count
    return f"{language}_{'two_stage' if is_idle else 'fused'}"
