"""What the bench asks of a built-in op's kernels, for the ops whose launchers `launchers.backend` finds."""

import ctypes
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from workbench.building.sources import CUDA
from workbench.explaining.facts import Target
from workbench.kernels import launchers
from workbench.kernels.kernel import Function
from workbench.kernels.public import loading_a_peer
from workbench.kernels.registry import Entry, Origin
from workbench.ops.description import Op
from workbench.ops.inputs import Inputs
from workbench.ops.tensors import DTYPES


def load_entry(
    entry: Entry, on_gpu: bool, ours: Function, pytorch: Function, peers: Mapping[str, Callable[[], Function]]
) -> Function:
    """`ours` is the library's function, which takes a `kernel`. Whatever needs building is built now."""
    if entry.origin == Origin.OURS:
        launchers.backend(entry.library, entry.name, on_gpu)
        return functools.partial(ours, kernel=entry.name)
    if entry.origin == Origin.PEER:
        with loading_a_peer(on_gpu):
            if entry.name not in peers:
                raise NotImplementedError(f"it has no {entry.library}")
            return peers[entry.name]()
    return pytorch


def triton_backend(entry: Entry) -> launchers.Backend:
    """For `explain`. The bare launchers: the library would answer for meta tensors without a launch."""
    forward, backward = (launchers.triton_launcher(entry.library, each) for each in ("forward", "backward"))
    two_stage = entry.strategy == "two_stage"
    return launchers.Backend(
        functools.partial(forward, two_stage=two_stage), functools.partial(backward, two_stage=two_stage)
    )


def cuda_units(entry: Entry, op: Op) -> list[Path]:
    """For `explain`: the .cu files that this kernel needs."""
    return [CUDA / entry.library / ("forward.cu" if op is op.forward else "backward.cu")]


def launch_cuda(library: ctypes.CDLL, entry: Entry, op: Op, inputs: Inputs, target: Target) -> None:
    """For `explain`: calls the entry point of the folder's recorded.cpp."""
    variant = op is not op.forward, entry.strategy == "two_stage"
    sizes = list(DTYPES.values()).index(inputs.dtype), inputs.shape.rows, inputs.shape.width
    library.launch_on_nothing(*variant, *sizes, target.c_device)
