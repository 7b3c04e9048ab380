"""Finds a built-in op's launchers in either language, and has what `auto`'s rules have in common."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from workbench.devices import device_of
from workbench.errors import EnvironmentFailure

Launcher = Callable[..., list[Tensor]]

# Up to here the number of rows must not matter to `auto`, or a row's bits would depend on it.
INVARIANT_WIDTH = 16384
_EMULATING = threading.RLock()


@dataclass(frozen=True)
class Backend:
    forward: Launcher
    backward: Launcher


def _one_at_a_time(launcher: Launcher) -> Launcher:
    """The emulator has one shared memory for the whole process, and the interpreter alters Triton while it runs."""

    def launch(*arguments: Any) -> list[Tensor]:
        with _EMULATING:
            return launcher(*arguments)

    return launch


def cuda_launcher(library: str, name: str, on_gpu: bool) -> Launcher:
    """Builds the op's extension if need be. For CPU tensors it is emulated."""
    from workbench.building.extension import direct_function

    launcher = direct_function(library, name, on_gpu)
    return launcher if on_gpu else _one_at_a_time(launcher)


def on_device_of_input(launcher: Launcher, on_gpu: bool) -> Launcher:
    """Makes a Triton launcher run on its first argument's GPU, or in the interpreter."""

    def launch(x: Tensor, *arguments: Any) -> list[Tensor]:
        if x.get_device() == torch.cuda.current_device():  # Triton launches there, wherever x is
            return launcher(x, *arguments)
        with torch.cuda.device(x.get_device()):
            return launcher(x, *arguments)

    if on_gpu:
        return launch
    from workbench.emulating.interpreter import interpreted

    return _one_at_a_time(interpreted()(launcher))


def triton_launcher(library: str, direction: str) -> Launcher:
    module = import_module(f"workbench.triton_kernels.{library}.{direction}")
    launcher: Launcher = getattr(module, f"{library}_{direction}")
    return launcher


@functools.cache
def backend(library: str, kernel: str, on_gpu: bool) -> Backend:
    """For an op whose launchers are LIBRARY_forward and LIBRARY_backward, with a last argument `two_stage`."""
    language, _, strategy = kernel.partition("_")
    if language not in ("cuda", "triton") or strategy not in ("fused", "two_stage"):
        raise ValueError(f"kernel is {kernel!r}, which is none of ours")

    def find(direction: str) -> Launcher:
        if language == "cuda":
            launcher = cuda_launcher(library, f"{library}_{direction}", on_gpu)
        else:
            launcher = on_device_of_input(triton_launcher(library, direction), on_gpu)
        return lambda *arguments: launcher(*arguments, strategy == "two_stage")

    return Backend(find("forward"), find("backward"))


@functools.cache
def can_build_cuda() -> bool:
    from workbench.building.cache import installed_architectures
    from workbench.building.toolchain import require_cxx, require_nvcc

    try:
        require_nvcc(installed_architectures(), torch.version.cuda)
        require_cxx()
    except EnvironmentFailure:
        return False
    return True


def choose_by_rows(x: Tensor, has_cuda: bool) -> str:
    """For an op that holds its rows: the fused kernel, unless a few wide rows would leave the GPU idle."""
    language, width = "cuda" if has_cuda else "triton", x.shape[-1]
    if width <= INVARIANT_WIDTH:
        return f"{language}_fused"
    device, rows = device_of(x), x.numel() // width
    if has_cuda and device.max_cluster > 1:  # a cluster shares the row
        # Two stages stay ahead for longest where the fused kernel has most to do for a byte.
        is_hard = width % 8 != 0 and x.dtype != torch.float32
        is_idle = width * x.element_size() > 1 << 20 and rows < (16 if is_hard else 8)
    else:
        is_idle = rows < device.multiprocessors
    return f"{language}_{'two_stage' if is_idle else 'fused'}"


def choose(x: Tensor) -> str:
    """What `auto` runs on a GPU tensor, for an op with no rule of its own."""
    return choose_by_rows(x, can_build_cuda())
