"""What the `explain` command's worker process can be asked to do."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import triton

from workbench.building.toolchain import find_nvcc
from workbench.explaining.cuda_launches import cuda_launches
from workbench.explaining.facts import Launch, Question, Target
from workbench.explaining.triton_launches import triton_launches
from workbench.kernels.files import python
from workbench.kernels.loader import load_kernel
from workbench.kernels.registry import Entry, has_own_cuda
from workbench.ops import find_op
from workbench.ops.description import Op
from workbench.ops.files.loading import outline_of
from workbench.ops.inputs import Inputs
from workbench.ops.outline import Outline
from workbench.ops.tensors import DTYPES, default_device
from workbench.workers.serve import watching, watching_op


def target(architecture: str | None) -> Target:
    """This machine's GPU, unless another architecture is named. Then an A100's or an H100's sizes are assumed."""
    nvcc = find_nvcc()
    compilers = f"nvcc {nvcc.version if nvcc else 'missing'}, Triton {triton.__version__}"
    if torch.cuda.is_available():
        gpu: Any = torch.cuda.get_device_properties()
        if architecture in (None, own := f"{gpu.major}{gpu.minor}"):
            return Target(own, gpu.multi_processor_count, gpu.shared_memory_per_block_optin, compilers, gpu.name)
    architecture = architecture or "90"
    sizes = (108, 163 << 10) if int(architecture) < 90 else (132, 227 << 10)
    return Target(architecture, *sizes, compilers)


def outline(label: str, op_file: str) -> Outline:
    path = Path(op_file).resolve()
    with watching_op(op_file, path):
        return outline_of(find_op(label, path=path), path, op_file)


def _op_and_inputs(question: Question) -> tuple[Op, Inputs]:
    path, dtype = Path(question.op_file).resolve() if question.op_file else None, DTYPES[question.dtype]
    with watching_op(question.op_file, path) if path else nullcontext():
        op = find_op(question.op, path=path)
        on_gpu = question.target.card is not None
        inputs = op.draw(question.shape, dtype, default_device()) if on_gpu else op.blank_inputs(question.shape, dtype)
        op.forward.blank_outputs(op.forward_inputs(inputs))  # so that a fault in it is not put down to a kernel
    return op, inputs


def variants(entry: Entry) -> list[str]:
    with watching(entry.name):
        if entry.function or has_own_cuda(entry):  # the import would build its extension, and not as `explain` does
            return []
        return list(python.variants(Path(entry.path).resolve(), entry.flags, on_gpu=True))


def launches(entry: Entry, question: Question) -> list[Launch]:
    op, inputs = _op_and_inputs(question)
    with watching(entry.name):
        return (cuda_launches if entry.is_cuda or has_own_cuda(entry) else triton_launches)(
            entry, op, inputs, question.target
        )


def call_once(entry: Entry, question: Question) -> None:
    """Under ncu: one call is profiled, after another that compiles and tunes."""
    op, inputs = _op_and_inputs(question)
    with watching(entry.name):
        call = op.bind(load_kernel(entry, op, on_gpu=True).function_for(op, inputs), inputs)
        call()
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            call()
            torch.cuda.synchronize()
