"""What the bench asks of a built-in op's kernels. Each op's folder has a file like this, with these functions."""

import ctypes
import functools
from pathlib import Path

import workbench
from workbench.building.sources import CUDA
from workbench.explaining.facts import Target
from workbench.kernels.kernel import Function
from workbench.kernels.registry import Entry, Origin
from workbench.kernels.rms_norm import backends, peers, pytorch
from workbench.ops.description import Op
from workbench.ops.inputs import Inputs
from workbench.ops.tensors import DTYPES


def load(entry: Entry, op: Op, on_gpu: bool) -> Function:
    """The function of one of our kernels, of PyTorch or of a peer. Whatever needs building is built now."""
    weight_offset, round_first = float(op.options["rounding"] == "gemma"), op.options["rounding"] == "llama"
    if entry.origin == Origin.OURS:
        backends.backend(entry.name, on_gpu)
        options = {"kernel": entry.name, "weight_offset": weight_offset, "rounding": "llama" if round_first else "once"}
        return functools.partial(getattr(workbench, op.name), **options)
    if entry.origin == Origin.PEER:
        return peers.load(entry.name, on_gpu, weight_offset, round_first).function(op.name)
    norm = functools.partial(pytorch.rms_norm, weight_offset=weight_offset, round_first=round_first)
    return norm if op.name == "rms_norm" else peers.add_then(norm)


def choose(op: Op, inputs: Inputs) -> str:
    """The kernel that `auto` runs."""
    return backends.choose(inputs.x)


def launch_triton(entry: Entry, op: Op, inputs: Inputs, target: Target) -> None:
    """For `explain`. Straight to the launcher: the library would answer for meta tensors without a launch."""
    from workbench.triton_kernels.rms_norm import backward

    x, given, options = inputs.x, inputs.values, (inputs.weight, inputs.eps, 0.0)
    if op is op.forward:
        backends.triton_launcher(f"rmsnorm_{entry.strategy}")(x, given.get("residual"), *options, False)
        return
    backward.rmsnorm_backward(x, inputs.dy, given.get("dy1"), *options, True, entry.strategy == "two_stage")


def cuda_units(entry: Entry, op: Op) -> list[Path]:
    """For `explain`: the .cu files that this kernel needs."""
    return sorted(CUDA.glob(f"rms_norm/{entry.strategy if op is op.forward else 'backward'}*.cu"))


def launch_cuda(library: ctypes.CDLL, entry: Entry, op: Op, inputs: Inputs, target: Target) -> None:
    """For `explain`: calls the entry point of the folder's recorded.cpp."""
    variant = op is not op.forward, op.name == "add_rms_norm", entry.strategy == "two_stage"
    sizes = list(DTYPES.values()).index(inputs.dtype), inputs.shape.rows, inputs.shape.width
    library.launch_on_nothing(*variant, *sizes, target.c_device)
