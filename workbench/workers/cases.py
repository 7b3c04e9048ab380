"""One case from start to finish. A plain run and a cluster both call these functions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.errors import EnvironmentFailure
from workbench.kernels.registry import Entry
from workbench.runs.plan import Case, emulated_shape
from workbench.runs.records import Record
from workbench.timing.samples import Samples
from workbench.validation.verdict import Verdict
from workbench.workers.job import Fault, Job, NeedsEager
from workbench.workers.sanitizer import sanitize
from workbench.workers.worker import Worker


def ask(worker: Worker, function: str, *arguments: Any) -> Any:
    """A call in which no kernel runs."""
    try:
        return worker.call(function, *arguments)
    except Fault as fault:
        raise EnvironmentFailure(fault.verdict.message) from None


def attempt(worker: Worker, function: str, job: Job, *arguments: Any) -> Any:
    """A call on behalf of one kernel. If it ends badly, the result is a verdict that says how."""
    try:
        return worker.call(function, job, *arguments, timeout=job.timeout)
    except Fault as fault:
        return fault.verdict
    except EnvironmentFailure as error:
        return Verdict("environment", str(error))


def _blame(
    worker: Worker, job: Job, case: Case, timed: Sequence[Entry], eager: bool, fault: Fault
) -> dict[str, Verdict]:
    """Many replays are queued at once, so a CUDA error can surface in anyone's turn. Then each is timed alone."""
    if "CUDA error" in fault.verdict.message and "out of memory" not in fault.verdict.message:
        guilty = {}
        for entry in timed:
            with suppress(NeedsEager):
                if isinstance(alone := attempt(worker, "time", job, case, [entry], eager), Verdict):
                    guilty[entry.name] = replace(alone, status="crashed") if "CUDA error" in alone.message else alone
        return guilty or {entry.name: replace(fault.verdict, status="environment") for entry in timed}
    return dict.fromkeys([fault.kernel] if fault.kernel else [entry.name for entry in timed], fault.verdict)


def _time(
    worker: Worker, job: Job, case: Case, entries: Sequence[Entry], verdicts: dict[str, Verdict]
) -> Samples | None:
    """Times the kernels that passed. One that fails now loses its pass, and the others start again."""
    uncapturable: tuple[str, ...] = ()
    while passed := [entry for entry in entries if verdicts[entry.name].status == "pass"]:
        uncapturable = tuple(name for name in uncapturable if verdicts[name].status == "pass")
        try:
            samples: Samples = worker.call("time", job, case, passed, bool(uncapturable), timeout=job.timeout)
            return replace(samples, uncapturable=uncapturable)
        except NeedsEager as error:
            uncapturable = error.args
        except Fault as fault:
            for name, verdict in _blame(worker, job, case, passed, bool(uncapturable), fault).items():
                verdicts[name] = replace(verdict, sources=verdicts[name].sources, inputs=verdicts[name].inputs)
    return None


def run_case(worker: Worker, job: Job, case: Case, entries: Sequence[Entry], excluded: Mapping[str, Verdict]) -> Record:
    """`excluded` holds the verdicts of the kernels that an earlier failure keeps out."""
    card = ask(worker, "machine").card
    verdicts = {}
    for entry in entries:
        if entry.name in excluded:
            verdicts[entry.name] = excluded[entry.name]
        elif case.kind == "sanitize":
            verdicts[entry.name] = sanitize(job, case, entry)
        else:
            verdicts[entry.name] = attempt(worker, "validate", job, case, entry)
    record = Record(case, card, (case.shape if card or case.is_preliminary else emulated_shape(case)).rows, verdicts)
    if case.timed and card and (samples := _time(worker, job, case, entries, verdicts)):
        return replace(record, samples=samples, auto=ask(worker, "auto_choice", job, case))
    return record
