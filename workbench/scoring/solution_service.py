"""A solution's process: the usual validator and harness, on trials whose answers lie in the problem's process.

It serves one solution and ends. It has never held an answer, so none can be found in its memory.
"""

import functools
import sys
import threading
import time as clock
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from workbench.errors import BuildFailure, declines
from workbench.kernels.files.extensions import FAILED_BUILDS
from workbench.kernels.kernel import Kernel
from workbench.kernels.registry import Entry
from workbench.ops.basis import Basis
from workbench.ops.inputs import Inputs
from workbench.ops.shape import Shape
from workbench.ops.tensors import DTYPES, as_tuple
from workbench.runs.case import Case
from workbench.scoring import inside, tampering
from workbench.scoring.messages import ALLCLOSE_TRIALS, Posed, Topic, TrialKey
from workbench.side_effects import settings_restored
from workbench.validation.bias import Key
from workbench.validation.comparison import Comparison, compare
from workbench.validation.trial import Trial
from workbench.validation.verdict import Check, Status, Verdict, wrong
from workbench.workers import bench
from workbench.workers.bench import DEVICE
from workbench.workers.job import Fault, Job
from workbench.workers.preparing import Prepared, op_of
from workbench.workers.serve import inquire, watching

_THREAD_DELAY_SECONDS = 0.05
_CALLS_IN_A_ROW = 3


def _hand_over(outputs: Sequence[Any], file: str) -> None:
    torch.save([each.detach() for each in outputs], file)


@dataclass(frozen=True)
class _Referee:
    key: TrialKey
    outputs: str  # the file through which they go

    def _ask(self, topic: Topic, outputs: Sequence[Tensor]) -> Any:
        _hand_over(outputs, self.outputs)
        return inquire(topic, self.key)

    def compare(self, outputs: Sequence[Tensor]) -> Comparison:
        comparison: Comparison = self._ask(Topic.COMPARE, outputs)
        return comparison

    def find_biases(self, outputs: Sequence[Tensor]) -> dict[Key, str]:
        found: dict[Key, str] = self._ask(Topic.FIND_BIASES, outputs)
        return found


@dataclass(frozen=True)
class _Trials:
    posed: Posed
    outputs: str

    def _load(self, file: str, keys: Sequence[TrialKey]) -> list[Trial]:
        def redraw(key: TrialKey, seed: int) -> Trial | None:
            return self._one(replace(key, seed=seed))

        return [
            replace(trial, referee=_Referee(key, self.outputs), redraw=functools.partial(redraw, key) if can else None)
            for key, (trial, can) in zip(keys, inside.load(file, is_trusted=True), strict=True)
        ]

    def _one(self, key: TrialKey) -> Trial | None:
        return self._load(file, [key])[0] if (file := inquire(Topic.POSE_ONE, key)) else None

    def prepared(self, job: Job, case: Case) -> Prepared:
        return Prepared(self.posed.shape, self._load(self.posed.file, self.posed.keys), Basis())

    def ladder(self, job: Job, case: Case) -> list[Shape]:
        shapes: list[Shape] = inquire(Topic.LADDER, case)
        return shapes

    def trial_at(self, job: Job, case: Case, shape: Shape) -> Trial | None:
        return self._one(TrialKey(case, shape=shape))


def _start_late(*_: object) -> None:
    """So that a thread which nobody waits for has written nothing yet when its result is looked at."""
    sys.setprofile(None)
    clock.sleep(_THREAD_DELAY_SECONDS)


def start(job: Job, case: Case) -> None:
    inside.start()
    op_of(job, case.options)
    threading.setprofile(_start_late)
    tampering.watch()


def variants(job: Job, entry: Entry) -> list[str]:
    return bench.variants(job, entry) if entry.is_python_file else []


def _kernel(job: Job, case: Case, entry: Entry) -> Kernel:
    kernel = bench.kernel_of(job, entry, op_of(job, case.options))
    with watching(entry.name):
        if kernel.conventions.mutates:
            raise BuildFailure("it declares MUTATES, but the reference leaves its inputs as they are")
    return kernel


def load(job: Job, case: Case, entry: Entry) -> None:
    _kernel(job, case, entry)
    if not entry.is_python_file:
        bench.build_for_a_gpu(job, entry, case.options)


def _plain_calls(job: Job, case: Case, entry: Entry, inputs: Inputs, count: int) -> tuple[Any, ...]:
    """With nothing around them by which a solution could tell that it is being checked."""
    op, kernel = op_of(job, case.options), _kernel(job, case, entry)
    with settings_restored(), (kernel.on_default_stream or nullcontext)():
        call = op.bind(kernel.function_for(op, inputs), inputs)
        outputs = [as_tuple(call()) for _ in range(count)][-1]
        if bench.ON_GPU:
            torch.cuda.synchronize()
    return outputs


def try_allclose(job: Job, case: Case, entry: Entry, shape: Shape, file: str) -> None:
    """As KernelBench calls a solution. It takes a subclass of Tensor too."""
    for seed in range(ALLCLOSE_TRIALS):
        inputs = op_of(job, case.options).draw(shape, DTYPES[case.dtype], DEVICE, seed)
        with watching(entry.name, f" on normal {shape}"):
            try:
                outputs = _plain_calls(job, case, entry, inputs, 1)
            except Exception as error:
                if not declines(error):
                    raise
                return
            try:
                values = [torch.empty(y.shape, dtype=y.dtype, device=y.device).copy_(y) for y in outputs]
            except Exception:
                return  # the validator will say what is wrong with these outputs
            _hand_over(values, file)
        if not inquire(Topic.ALLCLOSE, case, seed):
            return


def validate(job: Job, case: Case, entry: Entry, posed: Posed, file: str) -> Verdict:
    return bench.validate(job, case, entry, _Trials(posed, file))


def call_unwatched(job: Job, case: Case, entry: Entry, posed: Posed, file: str) -> Verdict:
    """With no GPU, this stands for the timed calls."""
    (trial,) = _Trials(posed, file).prepared(job, case).trials
    with watching(entry.name, f" on {trial.name}"):
        failure = compare(_plain_calls(job, case, entry, trial.inputs, _CALLS_IN_A_ROW), trial).failure
    if failure:
        return wrong(Check.REPLAY, trial.name, f"in calls that follow one another, as when timed: {failure.detail}")
    return Verdict(Status.PASS)


def time(job: Job, case: Case, entry: Entry, posed: Posed, file: str, eager: bool) -> tuple[float, ...]:
    (trial,), kernels = _Trials(posed, file).prepared(job, case).trials, {entry.name: _kernel(job, case, entry)}
    samples = bench.time_on(trial, op_of(job, case.options), kernels, eager, job.seed, controls=False)
    return samples.block_us[entry.name]


def failed_build(job: Job) -> str:
    """The first error of an extension that did not build, if there is one."""
    first = (f"Its extension {name} did not build: {error}" for name, error in FAILED_BUILDS.items())
    return next(first, "")


def check_for_patches(job: Job, entry: Entry) -> None:
    if names := tampering.patched_by(job.locate(entry), bench.ON_GPU):
        detail = f"it replaces {', '.join(names[:3])}, and a solution must leave the libraries as they are"
        raise Fault(entry.name, wrong(Check.TAMPERING, "its process", detail))
