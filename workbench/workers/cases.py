"""One case from start to finish. A plain run and a cluster both call these functions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.errors import EnvironmentFailure, is_cuda_error
from workbench.kernels.registry import Entry
from workbench.runs.case import Case, Kind
from workbench.runs.records import Record
from workbench.timing.samples import Samples
from workbench.validation.verdict import Remark, Status, Verdict
from workbench.workers.job import Fault, Job, NeedsEager
from workbench.workers.sanitizer import sanitize
from workbench.workers.worker import BUILD_SECONDS, Worker


def ask(worker: Worker, function: str, *arguments: Any) -> Any:
    """A call in which no kernel runs. An op's file has the time that its job allows."""
    timeout = next((each.timeout for each in arguments if isinstance(each, Job)), BUILD_SECONDS)
    try:
        return worker.call(function, *arguments, timeout=timeout)
    except Fault as fault:
        raise EnvironmentFailure(fault.verdict.message) from None


def attempt(worker: Worker, function: str, job: Job, *arguments: Any) -> Any:
    """A call on behalf of one kernel. If it ends badly, the result is a verdict that says how."""
    try:
        return worker.call(function, job, *arguments, timeout=job.timeout)
    except Fault as fault:
        return fault.verdict
    except EnvironmentFailure as error:
        return Verdict(Status.ENVIRONMENT, str(error))


def _blame(
    worker: Worker, job: Job, case: Case, timed: Sequence[Entry], eager: bool, fault: Fault
) -> dict[str, Verdict]:
    """Many replays are queued at once, so a CUDA error can surface in anyone's turn. Then each is timed alone."""
    if is_cuda_error(fault.verdict.message):
        guilty = {}
        for entry in timed:
            with suppress(NeedsEager):
                if isinstance(alone := attempt(worker, "time", job, case, [entry], eager), Verdict):
                    guilty[entry.name] = (
                        replace(alone, status=Status.CRASHED) if is_cuda_error(alone.message) else alone
                    )
        return guilty or {entry.name: replace(fault.verdict, status=Status.ENVIRONMENT) for entry in timed}
    return dict.fromkeys([fault.kernel] if fault.kernel else [entry.name for entry in timed], fault.verdict)


def _time(
    worker: Worker, job: Job, case: Case, entries: Sequence[Entry], verdicts: dict[str, Verdict]
) -> Samples | None:
    """Times the kernels that passed. One that fails now loses its pass, and the others start again."""
    uncapturable: tuple[str, ...] = ()
    while passed := [entry for entry in entries if verdicts[entry.name].status == Status.PASS]:
        uncapturable = tuple(name for name in uncapturable if verdicts[name].status == Status.PASS)
        try:
            samples: Samples = worker.call("time", job, case, passed, bool(uncapturable), timeout=job.timeout)
            return replace(samples, uncapturable=uncapturable)
        except NeedsEager as error:
            uncapturable = error.args
        except Fault as fault:
            for name, verdict in _blame(worker, job, case, passed, bool(uncapturable), fault).items():
                verdicts[name] = replace(verdict, sources=verdicts[name].sources, inputs=verdicts[name].inputs)
    return None


def _at_other_sizes(verdict: Verdict) -> Verdict:
    """To fail there is no fault in a kernel that was asked for the op's own sizes."""
    if verdict.status == Status.ENVIRONMENT or (verdict.status == Status.PASS and not verdict.message):
        return verdict
    reason = next((f"{failure.fixture}: {failure.detail}" for failure in verdict.failures), verdict.message)
    return Verdict(Status.UNSUPPORTED, reason, sources=verdict.sources, remarks=(Remark.FIXED_SHAPE,))


def _validate(worker: Worker, job: Job, case: Case, entries: Sequence[Entry], record: Record) -> Record:
    """Adds these kernels' verdicts to the record."""
    prepared = attempt(worker, "prepare", job, case)
    if isinstance(prepared, Verdict):
        return replace(record, verdicts=dict.fromkeys((entry.name for entry in entries), prepared))
    (shape, basis), verdicts = prepared, {}
    for entry in entries:
        verdict = attempt(worker, "validate", job, case, entry)
        if shape != case.shape and verdict.fixtures:
            verdict = replace(verdict, remarks=(*verdict.remarks, Remark.CUT_DOWN))
        verdicts[entry.name] = _at_other_sizes(verdict) if case.kind == Kind.RESIZED else verdict
    return replace(
        record, rows=shape.rows, verdicts=verdicts, cut_to=shape if shape != case.shape else None, basis=basis
    )


def run_case(worker: Worker, job: Job, case: Case, entries: Sequence[Entry], excluded: Mapping[str, Verdict]) -> Record:
    """`excluded` holds the verdicts of the kernels that an earlier failure keeps out."""
    record = Record(case, ask(worker, "machine").card, case.shape.rows, {})
    entering = [entry for entry in entries if entry.name not in excluded]
    if case.kind == Kind.SANITIZE:
        record = replace(record, verdicts={entry.name: sanitize(job, case, entry) for entry in entering})
    elif entering:
        record = _validate(worker, job, case, entering, record)
    verdicts = {entry.name: excluded.get(entry.name) or record.verdicts[entry.name] for entry in entries}
    if case.timed and record.card and (samples := _time(worker, job, case, entries, verdicts)):
        record = replace(record, samples=samples, auto=ask(worker, "auto_choice", job, case, entries))
    return replace(record, verdicts=verdicts)
