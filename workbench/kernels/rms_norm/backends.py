"""Our four kernels behind one calling convention, and the rule by which `auto` picks among them.

forward: (x, residual, weight, eps, weight_offset, round_first) -> [y] or [y, summed]
backward: (x, dy, dsummed, weight, eps, weight_offset, needs_dw) -> [dx] or [dx, dw]
"""

import functools
from importlib import import_module

from torch import Tensor

from workbench.kernels.launchers import Backend as Backend
from workbench.kernels.launchers import Launcher as Launcher
from workbench.kernels.launchers import can_build_cuda as _can_build_cuda
from workbench.kernels.launchers import choose_by_rows, cuda_launcher, on_device_of_input
from workbench.kernels.registry import OURS


def triton_launcher(name: str) -> Launcher:
    module = import_module(f"workbench.triton_kernels.rms_norm.{name.removeprefix('rmsnorm_')}")
    launcher: Launcher = getattr(module, name)
    return launcher


@functools.cache
def backend(kernel: str, on_gpu: bool) -> Backend:
    """Builds the kernel if need be. For CPU tensors it is emulated."""
    entry = OURS[kernel]

    def find(name: str) -> Launcher:
        if entry.language == "CUDA":
            return cuda_launcher("rms_norm", name, on_gpu)
        return on_device_of_input(triton_launcher(name), on_gpu)

    backward, two_stage = find("rmsnorm_backward"), entry.strategy == "two_stage"
    return Backend(find(f"rmsnorm_{entry.strategy}"), lambda *arguments: backward(*arguments, two_stage))


def choose(x: Tensor) -> str:
    """What `auto` runs on a GPU tensor."""
    return choose_by_rows(x, _can_build_cuda())
