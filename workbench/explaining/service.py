"""What the `explain` command's worker process can be asked to do."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import torch
import triton

from workbench.building.probe import ask_max_cluster
from workbench.building.toolchain import find_nvcc
from workbench.devices import CARDS, Device, card_for, describe_device
from workbench.errors import EnvironmentFailure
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


def target_of(device: Device, card: str | None = None) -> Target:
    nvcc = find_nvcc()
    compilers = f"nvcc {nvcc.version if nvcc else 'missing'}, Triton {triton.__version__}"
    sizes = device.multiprocessors, device.shared_bytes
    return Target(device.architecture, *sizes, compilers, card, device.max_cluster, device.bandwidth)


def target(architecture: str | None) -> Target:
    """This machine's GPU, unless another architecture is named. Then the limits of a common card are assumed."""
    if torch.cuda.is_available():
        device = describe_device(torch.cuda.current_device())
        if architecture in (None, device.architecture):
            with suppress(EnvironmentFailure):  # with no nvcc there are no CUDA kernels to plan for
                device = replace(device, max_cluster=ask_max_cluster(device))
            return target_of(device, torch.cuda.get_device_name())
    architecture = architecture or "90"
    return target_of(replace(CARDS[card_for(architecture)], architecture=architecture))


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
