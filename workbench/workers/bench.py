"""What a worker process can be asked to do. Only here do users' kernels run."""

import functools
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from workbench.errors import EnvironmentFailure, declines
from workbench.kernels import cuda_file, python_file
from workbench.kernels.kernel import Kernel
from workbench.kernels.loading import load_kernel
from workbench.kernels.registry import Entry, source_checksum
from workbench.kernels.rms_norm.backends import choose
from workbench.ops import get_op
from workbench.ops.captured import load_inputs
from workbench.ops.fixtures import make_inputs
from workbench.ops.shapes import Shape
from workbench.runs.plan import Case, emulated_shape
from workbench.runs.records import Machine
from workbench.timing.harness import time_kernels
from workbench.timing.launches import device_kernels
from workbench.timing.methods import Outputs, Uncapturable
from workbench.timing.samples import FLOOR, Samples
from workbench.validation import validator
from workbench.validation.comparison import compare
from workbench.validation.reference import Trial, make_trial
from workbench.validation.trials import fixture_trials
from workbench.validation.verdict import Verdict, wrong
from workbench.workers import serve
from workbench.workers.job import Activity, Fault, Job, NeedsEager
from workbench.workers.machine import describe_machine, require_fit
from workbench.workers.serve import watching

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
_THREADS = torch.get_num_threads()
_kernels: dict[tuple[Entry, str, str | None], Kernel] = {}
_prepared: dict[tuple[object, ...], list[Trial]] = {}  # the current case alone

if ON_GPU:
    torch.cuda.set_stream(torch.cuda.Stream())

machine = functools.cache(describe_machine)
device_count = torch.cuda.device_count


def device_id() -> str | None:
    return str(torch.cuda.get_device_properties().uuid) if ON_GPU else None


def check_fit(op: str, cases: Sequence[Case], machines: Sequence[Machine], limit: int | None, as_typed: bool) -> None:
    for case in sorted(cases, key=lambda case: case.is_preliminary):
        for each in machines:
            require_fit(get_op(op), case, each, limit, as_typed)


def variants(job: Job, entry: Entry) -> list[str]:
    with watching(entry.name, " while the file was imported"):
        return list(python_file.variants(Path(job.locate(entry).path)))


def _kernel(job: Job, entry: Entry, rounding: str) -> Kernel:
    key = (job.locate(entry), rounding, job.checksums.get(entry.name))
    if key not in _kernels:
        with watching(entry.name, " while it was loaded", building=not entry.is_python_file):
            if source_checksum(key[0]) != key[2]:
                raise EnvironmentFailure(f"the sources of {entry.name} here are not those that the run began with")
            _kernels[key] = load_kernel(key[0], ON_GPU, rounding)
    return _kernels[key]


def build(job: Job, entry: Entry, rounding: str) -> None:
    _kernel(job, entry, rounding)


def build_for_a_gpu(job: Job, entry: Entry) -> None:
    """g++ takes files that no GPU could run, such as a kernel that calls a host function. nvcc does not."""
    if not ON_GPU:
        with watching(entry.name, " while nvcc built it", building=True):
            cuda_file.nvcc_builds(Path(job.locate(entry).path).resolve())


def _make_trials(job: Job, case: Case) -> list[Trial]:
    op, weight_offset = get_op(job.op), float(case.rounding == "gemma")
    if case.kind == "fixtures":
        return fixture_trials(op, case.shape.width, case.dtype, case.eps, job.seed, weight_offset, DEVICE, case.tall)
    shape = case.shape if ON_GPU else emulated_shape(case)
    inputs = make_inputs(op, "normal", shape, case.dtype, case.eps, job.seed, DEVICE)
    if case.kind == "captured":
        assert job.inputs is not None
        inputs = load_inputs(Path(job.paths[job.inputs]), case.capture, like=inputs)
    return [make_trial(op, f"{case.capture or 'normal'} {shape}", inputs, weight_offset)]


def _trials(job: Job, case: Case) -> list[Trial]:
    key = (job.op, job.seed, job.inputs and job.paths[job.inputs], case)
    if key not in _prepared:
        _prepared.clear()
        torch.set_num_threads(1 if case.is_preliminary else _THREADS)  # fixtures are small, and have several workers
        _prepared[key] = _make_trials(job, case)
    return _prepared[key]


def validate(job: Job, case: Case, entry: Entry) -> Verdict:
    kernel, op, trials = _kernel(job, entry, case.rounding), get_op(job.op), _trials(job, case)
    with watching(entry.name):
        verdict = validator.validate(
            kernel, op, trials, lambda name: serve.announce(Activity(entry.name, f" on {name}"))
        )
        if ON_GPU and verdict.status == "pass":
            # The inputs are shared with the other kernels, but this one has just left its own unchanged.
            try:
                call = op.bind(kernel.function(op.entry_point), trials[-1].inputs)
                verdict = replace(verdict, device_kernels=device_kernels(call))
            except NotImplementedError:
                pass
    verdict = replace(verdict, sources=job.checksums[entry.name])
    if any(failure.check == "guard" for failure in verdict.failures):
        raise Fault(entry.name, verdict, spoils_process=True)  # it may have written beyond the guards too
    return verdict


def exercise(job: Job, case: Case, entry: Entry, shapes: Sequence[Shape]) -> Verdict:
    """Calls the kernel on bare allocations. Guard bands would hide a stray access from compute-sanitizer."""
    op, kernel = get_op(job.op), _kernel(job, entry, case.rounding)
    declined = []
    for shape in shapes:
        inputs = make_inputs(op, "normal", shape, case.dtype, case.eps, job.seed, DEVICE)
        with watching(entry.name, f" on {shape}"):
            try:
                op.bind(kernel.function(op.entry_point), inputs)()
            except Exception as error:
                if not declines(error):
                    raise
                declined.append(f"it declined {shape}: {str(error) or type(error).__name__}")
            if ON_GPU:
                torch.cuda.synchronize()
    ran, message = len(shapes) - len(declined), declined[0] if declined else ""
    return Verdict("pass" if ran else "unsupported", message, fixtures=ran, sources=job.checksums[entry.name])


def auto_choice(job: Job, case: Case) -> str:
    return choose(_trials(job, case)[0].inputs.x)


def time(job: Job, case: Case, entries: Sequence[Entry], eager: bool) -> Samples:
    op, (trial,) = get_op(job.op), _trials(job, case)
    functions = {entry.name: _kernel(job, entry, case.rounding).function(op.entry_point) for entry in entries}
    current = ""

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
                if "unjoined" in str(error).lower():
                    detail = "it leaves work running on a stream of its own"
                    raise Fault(name, wrong("stream", trial.name, detail), spoils_process=True) from None
                raise NeedsEager(name) from None

    def check(outputs: Outputs) -> None:
        for slot in outputs:
            if failure := compare(slot, trial).failure:
                raise Fault(current, wrong("replay", trial.name, f"in the timed calls: {failure.detail}"))

    gc.disable()  # a collection could free an earlier graph in the middle of a capture, which ruins it
    try:
        return time_kernels(op, trial.inputs, functions, eager=eager, seed=job.seed, watch=watch, check=check)
    finally:
        gc.enable()
        torch.cuda.empty_cache()
