"""`diff`."""

from argparse import Namespace

from workbench.reporting.diff import diff, render
from workbench.runs.store import read_run


def run(options: Namespace) -> int:
    result = diff(read_run(options.old), read_run(options.new), options.threshold)
    print(render(result), end="")
    return result.exit_status
