"""What `compare` and `validate` ask of a worker process, which is the only kind that runs users' code."""

import functools
import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from workbench.building.cache import BUILD_WATCHERS
from workbench.building.sources import sha256
from workbench.building.toolchain import find_tool
from workbench.errors import EnvironmentFailure, declines, is_environmental
from workbench.kernels.conventions import Conventions
from workbench.kernels.files import c_contract, cuda, python
from workbench.kernels.kernel import Kernel
from workbench.kernels.loader import built_in_kernels, load_kernel, on_the_default_stream
from workbench.kernels.registry import Entry, Origin, source_checksum
from workbench.ops.basis import Basis
from workbench.ops.description import Op
from workbench.ops.inputs import Inputs
from workbench.ops.outline import Options, Outline
from workbench.ops.shape import Shape
from workbench.ops.tensors import DTYPES, default_device
from workbench.runs.case import Case
from workbench.runs.records import Machine
from workbench.side_effects import settings_restored
from workbench.timing.harness import time_kernels
from workbench.timing.launches import device_kernels
from workbench.timing.methods import Outputs, Uncapturable
from workbench.timing.peak import peak_rate
from workbench.timing.samples import FLOOR, Samples
from workbench.validation import validator
from workbench.validation.comparison import compare
from workbench.validation.provenance import are_all_of_libraries
from workbench.validation.real_size import RealSize
from workbench.validation.trial import Trial
from workbench.validation.verdict import Check, Remark, Status, Verdict, wrong
from workbench.workers import preparing, serve
from workbench.workers.job import Activity, Fault, Imported, Job, NeedsEager
from workbench.workers.machine import describe_machine, require_fit
from workbench.workers.preparing import Trials, op_of, reference_work
from workbench.workers.serve import watching

ON_GPU, DEVICE = torch.cuda.is_available(), default_device()

if ON_GPU:
    torch.cuda.set_stream(torch.cuda.Stream())

BUILD_WATCHERS.append(lambda _: serve.building())

machine = functools.cache(describe_machine)
device_count = torch.cuda.device_count


def device_id() -> str | None:
    return str(torch.cuda.get_device_properties().uuid) if ON_GPU else None


def has_sanitizer() -> bool:
    return bool(find_tool("compute-sanitizer"))


def outline(job: Job) -> Outline:
    return preparing.outline(job)


def check_cases(job: Job, cases: Sequence[Case], machines: Sequence[Machine], as_typed: bool) -> None:
    """Refuses what cannot fit, and an op's file that does not run, before any kernel is built."""
    for case in sorted(cases, key=lambda case: case.is_preliminary):
        op = op_of(job, case.options)
        for each in machines if case.shape else ():
            with reference_work(job):
                require_fit(op, case, each, job.max_memory, as_typed)
    for case in cases if job.op_file else ():
        with reference_work(job):
            preparing.try_out(op_of(job, case.options), case.shape, DTYPES[case.dtype])


def check_conventions(job: Job, conventions: Conventions, options: Options) -> None:
    with reference_work(job):
        inputs = op_of(job, options).forward.input_names()
    conventions.check_names(inputs)


def import_file(job: Job, entry: Entry) -> Imported:
    path, flags = Path(job.locate(entry).path), job.locate(entry).flags
    with watching(entry.name, " while the file was imported"):
        keys = [] if entry.function else list(python.variants(path, flags, ON_GPU))
        files, operators = python.files_and_operators(path, flags, ON_GPU)
    return Imported(keys, {os.path.relpath(each, path.parent): sha256(each) for each in files}, operators)


def variants(job: Job, entry: Entry) -> list[str]:
    return import_file(job, entry).keys


@functools.lru_cache(maxsize=1)
def _loaded_for(op: Op) -> dict[tuple[Entry, str | None], Kernel]:
    return {}


def kernel_of(job: Job, entry: Entry, op: Op) -> Kernel:
    located, checksum, loaded = job.locate(entry), job.checksums.get(entry.name), _loaded_for(op)
    if (located, checksum) not in loaded:
        with watching(entry.name, " while it was loaded", building=not entry.is_python_file):
            if source_checksum(located) != checksum:
                raise EnvironmentFailure(f"the sources of {entry.name} here are not those that the run began with")
            loaded[located, checksum] = load_kernel(located, op, ON_GPU)
    return loaded[located, checksum]


def build(job: Job, entry: Entry, options: Options) -> None:
    kernel_of(job, entry, op_of(job, options))


def build_for_a_gpu(job: Job, entry: Entry, options: Options) -> None:
    """g++ takes files that no GPU could run, such as a kernel that calls a host function. nvcc does not."""
    if not ON_GPU:
        path, op = Path(job.locate(entry).path).resolve(), op_of(job, options)
        with watching(entry.name, " while nvcc built it", building=True):
            c_contract.check_contract(path, op.forward)
            cuda.nvcc_builds(path, job.locate(entry).flags)


def prepare(job: Job, case: Case) -> tuple[Shape, Basis]:
    """The shape that is validated, and what the verdicts will rest on."""
    prepared = preparing.prepared(job, case)
    return prepared.shape, prepared.basis


def _with_device_kernels(verdict: Verdict, kernel: Kernel, op: Op, inputs: Inputs) -> Verdict:
    # The inputs are shared with the other kernels, but this one has just left its own unchanged.
    inputs = inputs.map(torch.clone) if kernel.conventions.mutates else inputs
    keeps_to_its_stream = Remark.DEFAULT_STREAM not in verdict.remarks
    try:
        with nullcontext() if keeps_to_its_stream else on_the_default_stream():
            names = device_kernels(op.bind(kernel.function_for(op, inputs), inputs), keeps_to_its_stream)
    except NotImplementedError:
        return verdict
    is_library = kernel.is_users and op is op.forward and are_all_of_libraries(names)
    remarks = dict.fromkeys([*verdict.remarks, *[Remark.NO_CUSTOM_KERNEL] * is_library])
    return replace(verdict, device_kernels=names, remarks=tuple(remarks))


def validate(job: Job, case: Case, entry: Entry, trials: Trials = preparing) -> Verdict:
    op, prepared = op_of(job, case.options), trials.prepared(job, case)
    if not prepared.trials:
        return Verdict(Status.PASS, sources=job.checksums[entry.name])  # the op takes no other sizes either
    kernel = kernel_of(job, entry, op)

    def announce(name: str) -> None:
        serve.announce(Activity(entry.name, f" on {name}"))

    with watching(entry.name), settings_restored():
        verdict = validator.validate(kernel, op, prepared.trials, announce)
        if verdict.status == Status.PASS and ON_GPU:
            verdict = _with_device_kernels(verdict, kernel, op, prepared.trials[-1].inputs)
        elif verdict.status == Status.PASS and kernel.is_users and prepared.shape != case.shape:
            ladder, trial_at = trials.ladder(job, case), functools.partial(trials.trial_at, job, case)
            verdict = RealSize(kernel, op, DTYPES[case.dtype], announce).judge(
                verdict, ladder, trial_at, job.timeout / 4
            )
    verdict = replace(verdict, sources=job.checksums[entry.name])
    if any(failure.check == Check.GUARD for failure in verdict.failures):
        raise Fault(entry.name, verdict, spoils_process=True)  # it may have written beyond the guards too
    return verdict


def exercise(job: Job, case: Case, entry: Entry) -> Verdict:
    """Calls the kernel on bare allocations. Guard bands would hide a stray access from compute-sanitizer."""
    op, dtype, declined = op_of(job, case.options), DTYPES[case.dtype], []
    kernel = kernel_of(job, entry, op)
    with reference_work(job):
        shapes = op.sanitizer_shapes(case.shape, dtype) if case.shape else op.standard_sanitizer_shapes(dtype)
    for shape in shapes:
        with reference_work(job):
            inputs = op.draw(shape, dtype, DEVICE, job.seed)
        with watching(entry.name, f" on {shape}"):
            try:
                op.bind(kernel.function_for(op, inputs), inputs)()
            except Exception as error:
                if not declines(error):
                    raise
                declined.append(f"it declined {shape}: {str(error) or type(error).__name__}")
            if ON_GPU:
                torch.cuda.synchronize()
    ran, message = len(shapes) - len(declined), declined[0] if declined else ""
    status = Status.PASS if ran else Status.UNSUPPORTED
    return Verdict(status, message, fixtures=ran, sources=job.checksums[entry.name])


def auto_choice(job: Job, case: Case, entries: Sequence[Entry]) -> str | None:
    library = next((entry.library for entry in entries if entry.origin != Origin.FILE), None)
    if not library:
        return None
    choice: str = built_in_kernels(library).choose(
        op_of(job, case.options), preparing.prepared(job, case).trials[0].inputs
    )
    return choice


def time_on(
    trial: Trial, op: Op, kernels: Mapping[str, Kernel], eager: bool, seed: int, controls: bool = True
) -> Samples:
    functions, current = {}, ""
    for name, kernel in kernels.items():
        with watching(name):
            functions[name] = kernel.function_for(op, trial.inputs)

    @contextmanager
    def watch(name: str) -> Iterator[None]:
        nonlocal current
        current = name
        if name == FLOOR:
            yield
            return
        with watching(name, " while it was timed"):
            try:
                yield
            except Uncapturable as error:
                if is_environmental(error):
                    raise
                if error.left_a_stream_running:
                    detail = "it leaves work running on a stream of its own"
                    raise Fault(name, wrong(Check.STREAM, trial.name, detail), spoils_process=True) from None
                raise NeedsEager(name) from None

    def check(outputs: Outputs) -> None:
        for slot in outputs:
            if failure := compare(slot, trial, frozen=kernels[current].conventions.frozen).failure:
                raise Fault(current, wrong(Check.REPLAY, trial.name, f"in the timed calls: {failure.detail}"))

    gc.disable()  # a collection could free an earlier graph in the middle of a capture, which ruins it
    try:
        # A kernel that launches on the default stream is in order there, and so is every other.
        with on_the_default_stream() if eager else nullcontext(), settings_restored():
            mutating = [name for name, kernel in kernels.items() if kernel.conventions.mutates]
            options: dict[str, Any] = {"eager": eager, "seed": seed, "controls": controls, "mutating": mutating}
            return time_kernels(op, trial.inputs, functions, watch=watch, check=check, **options)
    finally:
        gc.enable()
        torch.cuda.empty_cache()


def time(job: Job, case: Case, entries: Sequence[Entry], eager: bool) -> Samples:
    op, (trial,) = op_of(job, case.options), preparing.prepared(job, case).trials
    samples = time_on(trial, op, {entry.name: kernel_of(job, entry, op) for entry in entries}, eager, job.seed)
    with reference_work(job):
        operations = op.count_operations(trial.inputs)
        in_tf32 = bool(operations) and trial.answer.under_tf32(allowed=True) is not None
    return replace(samples, operations=operations, peak_rate=operations and peak_rate(trial.inputs.dtype, in_tf32))
