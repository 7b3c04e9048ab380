"""The launches of Triton kernels: watched on a GPU, and otherwise compiled for tensors that do not exist."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor

from workbench.building.offline import TritonLaunch, recording
from workbench.explaining.facts import Launch, Question
from workbench.explaining.machine_code import read_code
from workbench.kernels import python_file
from workbench.kernels.registry import Entry
from workbench.kernels.rms_norm.backends import triton_launcher
from workbench.ops import get_op
from workbench.ops.op import DTYPES, Call, Inputs


def blank_inputs(question: Question) -> Inputs:
    def make(*size: int) -> Tensor:
        return torch.randn(size, dtype=DTYPES[question.dtype], device="cuda" if question.target.card else "meta")

    rows = {name: make(question.shape.rows, question.shape.width) for name in get_op(question.op).inputs}
    return Inputs(rows, make(question.shape.width), 1e-6)


def _ours(entry: Entry, inputs: Inputs) -> Call:
    """Straight to the launcher: the library would answer for meta tensors without launching anything."""
    x, rows, options = inputs.x, inputs.rows, (inputs.weight, inputs.eps, 0.0)
    if "dy" in rows:
        two_stage = entry.strategy == "two_stage"
        return lambda: triton_launcher("rmsnorm_backward")(x, rows["dy"], None, *options, True, two_stage)
    return lambda: triton_launcher(f"rmsnorm_{entry.strategy}")(x, rows.get("residual"), *options, False)


def _describe(launch: TritonLaunch) -> Launch:
    kernel, settings = launch.kernel, launch.kernel.metadata
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        code = read_code(Path(file.name), settings.name, kernel.asm["ptx"])
    return Launch(settings.name, launch.grid, (32 * settings.num_warps,), settings.num_ctas, settings.shared, code)


def triton_launches(entry: Entry, question: Question) -> list[Launch]:
    op, target, inputs = get_op(question.op), question.target, blank_inputs(question)
    with (
        recording(None if target.card else target.architecture) as launches,
        patch("workbench.triton_kernels.rms_norm.backward.count_multiprocessors", lambda _: target.multiprocessors),
    ):
        if entry.path:
            kernel = python_file.load(Path(entry.path).resolve(), entry.key, on_gpu=True)
            call = op.bind(kernel.function(op.entry_point), inputs)
        else:
            call = _ours(entry, inputs)
        call()
        launches.clear()  # those were the autotuner's trials too
        call()
    return [_describe(launch) for launch in launches]
