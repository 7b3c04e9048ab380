"""`report`."""

from argparse import Namespace

from workbench import errors
from workbench.cli.folders import dated_folder
from workbench.reporting.report import write_report
from workbench.reporting.side_by_side import write_side_by_side
from workbench.reporting.text import printable
from workbench.runs.store import FILE_NAME, read_run


def run(options: Namespace) -> int:
    runs = {(place if place.is_dir() else place.parent): read_run(place) for place in options.runs}
    (first, only), *others = runs.items()
    out = options.out or (dated_folder("report") if others else first)
    if (out / FILE_NAME).exists() and (others or out.resolve() != first.resolve()):
        raise errors.UsageError(f"{out} holds a run, whose own report this would replace; choose another --out")
    if others:
        distinct = len({folder.resolve().name for folder in runs}) == len(runs)
        path = write_side_by_side({f.resolve().name if distinct else str(f): run for f, run in runs.items()}, out)
    else:
        out.mkdir(parents=True, exist_ok=True)
        path = write_report(only, out)
    print(printable(f"Report: {path}"))
    return errors.OK
