"""The launches of Triton kernels. A user's are watched on a GPU; the rest are compiled for tensors with no memory."""

import tempfile
from functools import partial
from pathlib import Path

from workbench.building.offline import TritonLaunch, recording
from workbench.devices import limited_to
from workbench.explaining.facts import Launch, Target
from workbench.explaining.machine_code import read_code, read_resources
from workbench.kernels.loader import built_in_kernels, load_kernel
from workbench.kernels.registry import Entry
from workbench.ops.description import Call, Op
from workbench.ops.inputs import Inputs


def _describe(launch: TritonLaunch, target: Target, with_listings: bool) -> Launch:
    kernel, settings = launch.kernel, launch.kernel.metadata
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        binary = Path(file.name)
        binary.write_bytes(kernel.asm["cubin"])
        if with_listings:
            code = read_code(binary, settings.name, kernel.asm["ptx"])
        else:
            code = read_resources(binary, target.architecture)[settings.name]
    return Launch(settings.name, launch.grid, (32 * settings.num_warps,), settings.num_ctas, settings.shared, code)


def triton_launches(entry: Entry, op: Op, inputs: Inputs, target: Target, with_listings: bool = True) -> list[Launch]:
    is_watched = target.card and entry.path  # ours would be kept after the first call, and then go unseen
    with recording(None if is_watched else target.architecture) as launches, limited_to(target.device):
        if entry.path:
            call: Call = op.bind(load_kernel(entry, op, on_gpu=True).function_for(op, inputs), inputs)
        else:
            blank = op.blank_inputs(inputs.shape, inputs.dtype)
            call = partial(built_in_kernels(entry.library).launch_triton, entry, op, blank, target)
        call()
        launches.clear()  # those were the autotuner's trials too
        call()
    return [_describe(launch, target, with_listings) for launch in launches]
