"""Takes a plan to a stored run: check, load, run the fixtures, then validate and time each shape."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from workbench.building.sources import checksum, sha256, with_dependencies
from workbench.building.toolchain import find_tool
from workbench.errors import EnvironmentFailure, UsageError
from workbench.kernels.registry import Entry, source_checksum
from workbench.ops.outline import Options, Outline
from workbench.runs.case import Case, Kind
from workbench.runs.records import FORMAT, Header, Machine, Plan, Record, Run
from workbench.runs.resuming import require_same_run
from workbench.runs.store import RunFile
from workbench.validation.verdict import FAULTS, Status, Verdict
from workbench.workers.cases import ask, attempt, run_case
from workbench.workers.job import Job
from workbench.workers.pool import Pool

Progress = Callable[[str, int, int], None]  # what was last done, how many cases are done, of how many


@dataclass(frozen=True)
class Settings:
    """What shapes a run without being part of its plan."""

    command: str
    timeout: float
    max_memory: int | None = None
    require_gpu: bool = False
    model: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


def excluded_from(case: Case, records: Sequence[Record]) -> dict[str, Verdict]:
    """The kernels that have forfeited this case, by how they did in its dtype so far.

    A wrong kernel still gets every fixture, so that the report can say which ones it fails.
    """
    stops = {*FAULTS, Status.ENVIRONMENT} - ({Status.WRONG} if case.kind == Kind.FIXTURES else set())
    excluded: dict[str, Verdict] = {}
    on_fixtures: dict[str, list[tuple[Case, Verdict]]] = {}
    for record in records:
        for name, verdict in record.verdicts.items() if record.case.dtype == case.dtype else ():
            if verdict.status in stops and (verdict.status != Status.ENVIRONMENT or record.case.is_preliminary):
                excluded.setdefault(name, Verdict(verdict.status, f"not run, after {record.case}", inherited=True))
            elif record.case.kind == Kind.FIXTURES:
                on_fixtures.setdefault(name, []).append((record.case, verdict))
    for name, found in on_fixtures.items() if case.kind != Kind.FIXTURES else ():
        # Nothing is timed on the strength of one random input: it must have passed this width's fixtures, or any.
        relevant = [pair for pair in found if pair[0].shape.width == case.shape.width] or found
        if all(verdict.status == Status.UNSUPPORTED for _, verdict in relevant):
            excluded.setdefault(name, Verdict(Status.UNSUPPORTED, relevant[0][1].message))
    return excluded


def _make_job(plan: Plan, settings: Settings) -> Job:
    own = [path for entry in plan.kernels for path in (entry.path, *entry.includes)]
    typed = filter(None, [plan.inputs, plan.op_file, *own])
    paths = {path: str(Path(path).resolve()) for path in typed}
    op_checksum = checksum(with_dependencies(Path(paths[plan.op_file]))) if plan.op_file else ""
    job = Job(plan.op, plan.seed, plan.inputs, settings.timeout, paths, {}, plan.op_file, op_checksum)
    return replace(job, max_memory=settings.max_memory, strict=plan.strict)


def read_outline(label: str, op_file: str, settings: Settings, pool: Pool) -> Outline:
    """Of an op's file, which only a worker may import."""
    job = _make_job(Plan(label, 0, (), None, (), op_file=op_file), settings)
    pool.machines()  # so that they all start now
    pool.deliver(job)
    outline: Outline = pool.submit(ask, "outline", job).result()
    return outline


def _expand_sweeps(plan: Plan, job: Job, pool: Pool) -> tuple[Plan, dict[str, Verdict]]:
    """Enters each variant in a file's KERNELS. Returns also the verdicts on files that cannot be imported."""
    files = [entry for entry in plan.kernels if entry.is_python_file]
    found = {entry: pool.submit(attempt, "variants", job, entry) for entry in files}
    entries: list[Entry] = []
    unloadable = {}
    for entry in plan.kernels:
        keys = found[entry].result() if entry in found else []
        if isinstance(keys, Verdict):
            unloadable[entry.name], keys = keys, []
        entries += entry.expanded(keys)
    return replace(plan, kernels=tuple(entries)), unloadable


def _build(entries: Sequence[Entry], options: Options, job: Job, pool: Pool) -> dict[str, Verdict]:
    """The verdicts on those that cannot be loaded. Where both of a file's builds fail, the first says why."""
    builds = [(entry, pool.submit(attempt, "build", job, entry, options)) for entry in entries]
    builds += [(e, pool.submit(attempt, "build_for_a_gpu", job, e, options)) for e in entries if e.path and e.is_cuda]
    return {entry.name: verdict for entry, build in reversed(builds) if (verdict := build.result())}


def _without_sanitizer(plan: Plan, machines: Sequence[Machine]) -> tuple[Plan, tuple[str, ...]]:
    cases = tuple(case for case in plan.cases if case.kind != Kind.SANITIZE)
    if cases == plan.cases or (all(machine.card for machine in machines) and find_tool("compute-sanitizer")):
        return plan, ()
    return replace(plan, cases=cases), ("--sanitize was skipped: it needs a GPU and the toolkit's compute-sanitizer.",)


def _run_cases(
    cases: Sequence[Case], job: Job, unloadable: Mapping[str, Verdict], pool: Pool, file: RunFile, progress: Progress
) -> None:
    run = file.run
    assert run is not None
    plan, waiting, running = run.header.plan, list(cases), set[Future[Any]]()
    while waiting or running:
        while waiting and len(running) < pool.capacity(any(case.timed for case in cases)):
            case = waiting.pop(0)
            excluded = excluded_from(case, list(run.records.values())) | dict(unloadable)
            running.add(pool.submit(run_case, job, case, plan.kernels, excluded))
        finished, running = wait(running, return_when=FIRST_COMPLETED)
        for future in finished:
            file.append(future.result())
            progress(str(future.result().case), len(run.records), len(plan.cases))


def execute(plan: Plan, settings: Settings, pool: Pool, file: RunFile, progress: Progress) -> Run:
    machines = pool.machines()
    if settings.require_gpu and not all(machine.card for machine in machines):
        raise EnvironmentFailure("--require-gpu was given, but PyTorch finds no GPU; see `python -m workbench doctor`")
    job = _make_job(plan, settings)
    pool.deliver(job)
    pool.submit(ask, "check_cases", job, plan.cases, machines, plan.suite is None).result()
    plan, unloadable = _expand_sweeps(plan, job, pool)
    if plan.baseline and plan.baseline not in (names := [entry.name for entry in plan.kernels]):
        raise UsageError(
            f"the baseline {plan.baseline!r} is not one kernel of this run; choose from {', '.join(names)}"
        )
    plan, notes = _without_sanitizer(plan, machines)
    job = replace(job, checksums={entry.name: source_checksum(entry) for entry in plan.kernels})

    files = settings.files | ({Path(plan.inputs).name: sha256(Path(plan.inputs))} if plan.inputs else {})
    started = datetime.now(UTC).isoformat(timespec="seconds")
    header = Header(
        FORMAT, started, settings.command, plan, machines, job.checksums, files, settings.model, notes, job.op_checksum
    )
    if file.run:
        require_same_run(file.run.header, header)
    run = file.start(header)
    for record in [record for record in run.records.values() if not record.is_final]:
        del run.records[record.case]
    left = [case for case in plan.cases if case not in run.records]

    progress("building", len(run.records), len(plan.cases))
    if to_build := [entry for entry in plan.kernels if left and entry.name not in unloadable]:
        unloadable |= _build(to_build, left[0].options, job, pool)

    for kinds in ([Kind.FIXTURES], [Kind.RESIZED], [Kind.SANITIZE], [Kind.SHAPE, Kind.CAPTURED]):
        _run_cases([case for case in left if case.kind in kinds], job, unloadable, pool, file, progress)
    return run
