"""`compare` and `validate`."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from workbench.cli.folders import run_folder
from workbench.cli.planning import chosen_op, make_plan, own_entries
from workbench.runs.records import Run
from workbench.runs.store import RunFile
from workbench.workers.pool import LocalPool, Pool, usual_jobs
from workbench.workers.runner import Progress, Settings, execute, read_outline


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
        # The fixtures of an op's file include its whole shapes, of which the GPU may not hold many at once.
        return LocalPool(options.jobs or (2 if isinstance(options.op, Path) else usual_jobs()))
    from workbench.workers.cluster import ClusterPool

    return ClusterPool(options.scheduler)


def run(options: Namespace) -> int:
    settings = Settings(options.command_line, options.timeout, options.max_memory, options.require_gpu)
    label, op_file = chosen_op(options)
    # Whatever can be refused without a worker is refused first.
    plan = None if op_file else make_plan(options)
    own_entries(options, options.files)
    folder = run_folder(options.out, options.command, options.resume)
    with RunFile(folder, options.resume, options.overwrite) as file:
        with closing(_pool(options)) as pool, progress_display() as progress:
            plan = plan or make_plan(options, read_outline(label, op_file, settings, pool))
            finished = execute(plan, settings, pool, file, progress)
        return conclude(finished, folder)
