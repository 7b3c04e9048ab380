"""What the `explain` command's worker process can be asked to do."""

from pathlib import Path
from typing import Any

import torch
import triton

from workbench.building.toolchain import find_nvcc
from workbench.explaining.cuda_launches import cuda_launches
from workbench.explaining.facts import Launch, Question, Target
from workbench.explaining.triton_launches import blank_inputs, triton_launches
from workbench.kernels import python_file
from workbench.kernels.loading import load_kernel
from workbench.kernels.registry import Entry
from workbench.ops import get_op
from workbench.workers.serve import watching


def target(architecture: str | None) -> Target:
    """This machine's GPU, unless another architecture is named. Then an A100's or an H100's sizes are assumed."""
    nvcc = find_nvcc()
    compilers = f"nvcc {nvcc.version if nvcc else 'missing'}, Triton {triton.__version__}"
    if torch.cuda.is_available():
        card: Any = torch.cuda.get_device_properties()
        if architecture in (None, own := f"{card.major}{card.minor}"):
            return Target(own, card.multi_processor_count, card.shared_memory_per_block_optin, compilers, card.name)
    architecture = architecture or "90"
    sizes = (108, 163 << 10) if int(architecture) < 90 else (132, 227 << 10)
    return Target(architecture, *sizes, compilers)


def variants(entry: Entry) -> list[str]:
    with watching(entry.name):
        return list(python_file.variants(Path(entry.path).resolve()))


def launches(entry: Entry, question: Question) -> list[Launch]:
    with watching(entry.name):
        return (cuda_launches if entry.is_cuda else triton_launches)(entry, question)


def call_once(entry: Entry, question: Question) -> None:
    """Under ncu: one call is profiled, after another that compiles and tunes."""
    op = get_op(question.op)
    with watching(entry.name):
        call = op.bind(load_kernel(entry, on_gpu=True).function(op.entry_point), blank_inputs(question))
        call()
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            call()
            torch.cuda.synchronize()
