"""From a stored run to its results: one row for each kernel on each shape, and the exit status."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from workbench import errors
from workbench.runs.records import TIMED_STUDIES, UNTIMED, Record, Run
from workbench.timing.samples import FLOOR, TWIN
from workbench.timing.statistics import Interval, Times, interval, outcome, ranks, ratio
from workbench.validation.verdict import FAULTS, STATUSES, Verdict


@dataclass(frozen=True)
class Row:
    kernel: str
    status: str
    verdict: Verdict
    times: Times | None = None
    time: Interval | None = None
    over_floor: Interval | None = None
    rank: int | None = None


@dataclass(frozen=True)
class CaseResult:
    record: Record
    rows: dict[str, Row]
    floor: Interval | None = None
    noisy: bool = False

    @property
    def times(self) -> dict[str, Times]:
        return {name: row.times for name, row in self.rows.items() if row.times}


def records_in_order(run: Run) -> list[Record]:
    return [run.records[case] for case in run.header.plan.cases if case in run.records]


def verdicts_of(run: Run, kernel: str, dtype: str | None = None) -> Iterator[tuple[Record, Verdict]]:
    for record in records_in_order(run):
        if dtype in (None, record.case.dtype) and kernel in record.verdicts:
            yield record, record.verdicts[kernel]


def statuses(run: Run) -> dict[tuple[str, str], str]:
    """For each kernel and dtype, the gravest status of any case."""
    gravest: dict[tuple[str, str], str] = {}
    for record in records_in_order(run):
        for name, verdict in record.verdicts.items():
            key = (name, record.case.dtype)
            gravest[key] = min(gravest.get(key, verdict.status), verdict.status, key=STATUSES.index)
    return gravest


def _case_result(record: Record, overall: dict[tuple[str, str], str]) -> CaseResult:
    rows = {}
    for name, verdict in record.verdicts.items():
        # A kernel that is at fault anywhere in a dtype keeps none of its times in that dtype.
        status = overall[name, record.case.dtype]
        rows[name] = Row(name, status if status in FAULTS else verdict.status, verdict)
    if record.samples is None:
        return CaseResult(record, rows)
    samples = record.samples.block_us
    times = {name: samples[name] for name, row in rows.items() if row.status == "pass" and name in samples}
    for name, rank in ranks(times).items():
        own = times[name]
        rows[name] = replace(
            rows[name], times=own, time=interval(own), over_floor=ratio(own, samples[FLOOR]), rank=rank
        )
    noisy = outcome(samples[TWIN], samples[record.samples.twin_of]) in ("win", "loss")
    return CaseResult(record, rows, interval(samples[FLOOR]), noisy)


def case_results(run: Run) -> list[CaseResult]:
    overall = statuses(run)
    return [_case_result(record, overall) for record in records_in_order(run) if not record.case.is_preliminary]


def by_card(results: list[CaseResult]) -> dict[str, list[CaseResult]]:
    """The timed cases of each kind of card. Times of different kinds are never pooled."""
    cards: dict[str, list[CaseResult]] = {}
    for result in results:
        if result.times and result.record.card:
            cards.setdefault(result.record.card, []).append(result)
    return cards


def passed_nothing(run: Run) -> list[str]:
    """Users' kernels that declined every case."""
    overall = statuses(run)
    files = [entry.name for entry in run.header.plan.kernels if entry.origin == "file"]
    return [name for name in files if {s for (kernel, _), s in overall.items() if kernel == name} == {"unsupported"}]


def missing_studies(run: Run) -> list[str]:
    """What a `model` run has still to do. Its header says if, and why, the model is not timed."""
    timed = () if UNTIMED in run.header.model else TIMED_STUDIES
    return [name for name in ("agreement", *timed) if run.header.model and name not in run.studies]


def disagreeing(run: Run) -> list[str]:
    """Our kernels that, inside a model, missed a call or gave a result that is not finite."""
    series = run.studies["agreement"].series if "agreement" in run.studies else {}
    ours = {name: own for name, own in series.items() if "launches" in own}
    return [name for name, own in ours.items() if own["launches"] != own["norm_calls"] or math.inf in own["any_token"]]


def exit_status(run: Run) -> int:
    peers = {entry.name for entry in run.header.plan.kernels if entry.origin == "peer"}
    found = {status for (name, _), status in statuses(run).items() if name not in peers}
    if found & set(FAULTS) or passed_nothing(run) or disagreeing(run):
        return errors.KERNEL_FAILED
    return errors.ENVIRONMENT_FAILED if "environment" in found else errors.OK
