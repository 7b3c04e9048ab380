"""One case from start to finish. A plain run and a cluster both call these functions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from workbench.errors import is_cuda_error
from workbench.kernels.registry import Entry
from workbench.runs.case import Case, Kind
from workbench.runs.records import Record
from workbench.timing.samples import Samples
from workbench.validation.verdict import FAULTS, MEANINGS, Check, Failure, Remark, Status, Verdict
from workbench.workers.alone import attempt_alone, check_for_races
from workbench.workers.job import Fault, Job, NeedsEager
from workbench.workers.sanitizer import sanitize
from workbench.workers.turns import Turn, Use
from workbench.workers.worker import Worker, ask, attempt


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
    suspect = next((entry for entry in timed if entry.name == fault.kernel), None)
    has_company = suspect and any(entry.path not in ("", suspect.path) for entry in timed)
    if suspect and has_company and fault.verdict.status in (Status.CRASHED, Status.BUILD_FAILED):
        worker.stop()
        with suppress(NeedsEager):
            if isinstance(attempt(worker, "time", job, case, [suspect], eager), Samples):
                message = f"it runs alone, but not in one process with the other files: {fault.verdict.message}"
                return {suspect.name: Verdict(Status.ENVIRONMENT, message)}
    return dict.fromkeys([fault.kernel] if fault.kernel else [entry.name for entry in timed], fault.verdict)


def _time(
    worker: Worker, job: Job, case: Case, entries: Sequence[Entry], verdicts: dict[str, Verdict]
) -> Samples | None:
    """Times the kernels that passed. One that fails now loses its pass, and the others start again."""
    uncapturable = tuple(name for name, verdict in verdicts.items() if Remark.DEFAULT_STREAM in verdict.remarks)
    while passed := [entry for entry in entries if verdicts[entry.name].status == Status.PASS]:
        uncapturable = tuple(name for name in uncapturable if verdicts[name].status == Status.PASS)
        worker.files |= {(entry.path, entry.flags) for entry in passed if entry.path}
        try:
            samples: Samples = worker.call("time", job, case, passed, bool(uncapturable), timeout=job.timeout)
            return replace(samples, uncapturable=uncapturable)
        except NeedsEager as error:
            uncapturable = error.args
        except Fault as fault:
            for name, verdict in _blame(worker, job, case, passed, bool(uncapturable), fault).items():
                verdicts[name] = replace(verdict, sources=verdicts[name].sources, inputs=verdicts[name].inputs)
    return None


def at_other_sizes(verdict: Verdict) -> Verdict:
    """To fail there is no fault in a kernel that was asked for the op's own sizes."""
    if verdict.status == Status.ENVIRONMENT or (verdict.status == Status.PASS and not verdict.message):
        return verdict
    reason = next((f"{failure.fixture}: {failure.detail}" for failure in verdict.failures), verdict.message)
    return Verdict(Status.UNSUPPORTED, reason, sources=verdict.sources, remarks=(Remark.FIXED_SHAPE,))


def _at_an_extreme(verdict: Verdict) -> Verdict:
    """A launch that fails, or an assertion, tells its caller that this size is too much."""
    is_loud = verdict.status in FAULTS and verdict.status != Status.WRONG
    return Verdict(Status.UNSUPPORTED, verdict.message) if is_loud else replace(verdict, remarks=())


def _strictly(verdict: Verdict, case: Case, job: Job) -> Verdict:
    """Emulation cuts down a suite's shapes whatever the kernel is, so that counts only for a shape that was typed."""
    remarks = [each for each in verdict.remarks if each != Remark.CUT_DOWN or job.has_typed_shapes]
    failures = [
        Failure(Check.STRICT, str(case.shape), f"it has the remark {each}: {MEANINGS[each]}") for each in remarks
    ]
    return (
        replace(verdict, status=Status.WRONG, failures=tuple(failures))
        if failures and not verdict.failures
        else verdict
    )


def _validate(worker: Worker, job: Job, case: Case, entries: Sequence[Entry], record: Record) -> Record:
    """Adds these kernels' verdicts to the record."""
    prepared = attempt(worker, "prepare", job, case)
    if isinstance(prepared, Verdict):
        return replace(record, verdicts=dict.fromkeys((entry.name for entry in entries), prepared))
    (shape, basis), verdicts = prepared, {}
    for entry in entries:
        verdict = attempt_alone(worker, "validate", job, case, entry, entry=entry)
        if shape != case.shape and verdict.fixtures:
            verdict = replace(verdict, remarks=(*verdict.remarks, Remark.CUT_DOWN))
        if lenient := {Kind.RESIZED: at_other_sizes, Kind.EXTREME: _at_an_extreme}.get(case.kind):
            verdict = lenient(verdict)
        verdicts[entry.name] = _strictly(verdict, case, job) if job.strict and entry.path else verdict
    return replace(
        record, rows=shape.rows, verdicts=verdicts, cut_to=shape if shape != case.shape else None, basis=basis
    )


def _use_of_the_card(case: Case) -> Use:
    """A kernel may tune itself while it is checked, so a timed case has the card alone from its start."""
    if case.timed:
        return Use.ALONE
    return Use.NONE if case.kind == Kind.EMULATED else Use.SHARED


def run_case(worker: Worker, job: Job, case: Case, entries: Sequence[Entry], excluded: Mapping[str, Verdict]) -> Record:
    """`excluded` holds the verdicts of the kernels that an earlier failure keeps out."""
    record = Record(case, ask(worker, "machine").card, case.shape.rows, {})
    entries = [entry for entry in entries if case.kind != Kind.EMULATED or entry.name in job.with_cuda]
    entering = [entry for entry in entries if entry.name not in excluded]
    with Turn(ask(worker, "device_id")) as turn, turn.using(_use_of_the_card(case)):
        if case.kind == Kind.SANITIZE:
            record = replace(record, verdicts={entry.name: sanitize(job, case, entry) for entry in entering})
        elif case.kind == Kind.EMULATED:
            record = replace(record, verdicts={e.name: check_for_races(worker, job, case, e) for e in entering})
        elif entering:
            record = _validate(worker, job, case, entering, record)
        verdicts = {entry.name: excluded.get(entry.name) or record.verdicts[entry.name] for entry in entries}
        if case.timed and record.card and (samples := _time(worker, job, case, entries, verdicts)):
            record = replace(record, samples=samples, auto=ask(worker, "auto_choice", job, case, entries))
    return replace(record, verdicts=verdicts)
