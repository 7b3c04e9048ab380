"""`compare` and `validate`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from workbench.cli.folders import run_folder
from workbench.errors import UsageError
from workbench.kernels.registry import BUILT_IN, DEFAULT, PEERS, Entry, file_entries
from workbench.ops.captured import list_captures
from workbench.ops.shapes import Shape, suite_dtypes, suite_shapes
from workbench.runs.plan import Case, Plan, fixture_cases
from workbench.runs.pool import LocalPool, Pool
from workbench.runs.records import Run
from workbench.runs.runner import Progress, Settings, execute
from workbench.runs.store import RunFile

DEFAULT_EPS = 1e-6


def choose_kernels(options: Namespace, files: Sequence[Path]) -> tuple[tuple[Entry, ...], str | None]:
    """The entries, users' first, and the name of the baseline."""
    own = file_entries(files)
    names = options.only or ([] if own and options.command == "validate" else list(DEFAULT))
    names = [*names, *(PEERS if options.peers else ())]
    baseline = options.baseline or next((name for name in ("torch", *names) if name in names), None)
    if options.baseline:
        typed = [entry.name for entry in own if Path(entry.path) == Path(baseline)]
        if typed:
            baseline = typed[0]
        elif not any(entry.name in (baseline, baseline.rpartition(":")[0]) for entry in own):
            if (baseline := baseline.strip().lower()) not in BUILT_IN:
                known = ", ".join([*BUILT_IN, *(entry.name for entry in own)])
                raise UsageError(f"unknown baseline {options.baseline!r}; choose from {known}")
            names.append(baseline)
    return (*own, *(entry for name, entry in BUILT_IN.items() if name in names)), baseline


def captured_cases(path: Path, dtypes: Sequence[str] | None, eps: float | None, rounding: str | None, timed: bool) -> list[Case]:
    """Every norm in the file is validated, and the first of each shape is timed. Options outrank the file."""
    cases, seen = [], set()
    for capture in list_captures(path):
        own_eps = next(value for value in (eps, capture.eps, DEFAULT_EPS) if value is not None)
        for dtype in dict.fromkeys(dtypes or [capture.dtype]):
            is_new = (dtype, capture.shape) not in seen
            seen.add((dtype, capture.shape))
            variant = rounding or capture.rounding or "once"
            cases.append(Case("captured", dtype, capture.shape, own_eps, variant, timed and is_new, capture=capture.name))
    return cases


def with_fixtures(cases: Sequence[Case], own_widths: bool) -> list[Case]:
    dtypes = list(dict.fromkeys(case.dtype for case in cases))
    widths = [case.shape.width for case in cases] if own_widths else None
    return [*fixture_cases(dtypes, widths, cases[0].eps, cases[0].rounding), *cases]


def make_plan(options: Namespace) -> Plan:
    kernels, baseline = choose_kernels(options, options.files)
    timed = options.command == "compare"
    suite = None if options.shape or options.inputs else options.suite or "default"
    if options.inputs:
        cases = captured_cases(options.inputs, options.dtype, options.eps, options.rounding, timed)
    else:
        eps = DEFAULT_EPS if options.eps is None else options.eps
        cases = [
            Case("shape", dtype, shape, eps, options.rounding or "once", timed)
            for dtype in dict.fromkeys(options.dtype or suite_dtypes(suite or "default"))
            for shape in dict.fromkeys(options.shape or suite_shapes(options.op, str(suite)))
        ]
    cases = with_fixtures(cases, own_widths=suite is None)
    if options.sanitize:  # width 0 stands for the sanitizer's own few widths
        fixtures = [case for case in cases if case.kind == "fixtures"]
        cases += dict.fromkeys(
            Case("sanitize", case.dtype, Shape(0, 0) if suite else case.shape, case.eps, case.rounding) for case in fixtures
        )
    inputs = options.inputs and str(options.inputs)
    return Plan(options.op, options.seed, kernels, baseline, tuple(cases), suite, inputs)


@contextmanager
def progress_display() -> Iterator[Progress]:
    """A bar on a terminal, and otherwise a line for each case. Both go to stderr."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False)
    if not console.is_terminal:
        yield lambda what, done, total: console.print(f"[{done}/{total}] {what}", soft_wrap=True)
        return
    label = progress.TextColumn("{task.description}", markup=False)
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), label)
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda what, done, total: bar.update(task, description=what, completed=done, total=total)


def conclude(run: Run, folder: Path) -> int:
    """Draws the report, prints the short answer, and returns the exit status."""
    from workbench.reporting.failures import failure_notes
    from workbench.reporting.report import short_answer, write_report
    from workbench.reporting.results import exit_status
    from workbench.reporting.text import printable

    report = write_report(run, folder)
    print(printable("\n".join([*failure_notes(run, listed=4), *short_answer(run), f"Report: {report}"])))
    return exit_status(run)


def _pool(options: Namespace) -> Pool:
    if options.scheduler is None:
        return LocalPool(options.jobs)
    from workbench.runs.cluster import ClusterPool

    return ClusterPool(options.scheduler)


def run(options: Namespace) -> int:
    plan = make_plan(options)
    settings = Settings(options.command_line, options.timeout, options.max_memory, options.require_gpu)
    folder = run_folder(options.out, options.command, options.resume)
    with RunFile(folder, options.resume, options.overwrite) as file:
        with closing(_pool(options)) as pool, progress_display() as progress:
            finished = execute(plan, settings, pool, file, progress)
        return conclude(finished, folder)
