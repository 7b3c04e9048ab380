"""Measures `diff`: its false alarms between runs of one kernel, and how often it finds a planted slowdown."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import median

from benchmarks.page import publish
from workbench.cli.parser import make_parser
from workbench.cli.planning import make_plan
from workbench.errors import KERNEL_FAILED, OK
from workbench.reporting.diff import diff
from workbench.runs.records import Run
from workbench.runs.store import RunFile
from workbench.workers.pool import LocalPool
from workbench.workers.runner import Settings, execute

UNCHANGED_RUNS, SLOWED_RUNS = 11, 20
ROWS = 5376  # with this many, one more launch adds just under 6% on an H100
CASE = f"bf16 {ROWS}x4096"
KERNEL = """
import workbench

def rms_norm(x, weight, eps):
    if {slowed} and len(x) == {rows}:
        workbench.rms_norm(x[:1], weight, eps)  # one more launch; the result says what share of the time that is
    return workbench.rms_norm(x, weight, eps)
"""


def run_once(pool: LocalPool, slowed: bool, command: str = "compare") -> Run:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "mine.py"
        source.write_text(KERNEL.format(slowed=slowed, rows=ROWS))
        options = f"--only torch --dtype bf16 --shape 32x4096 --shape {ROWS}x4096"
        plan = make_plan(make_parser()[0].parse_args([command, str(source), *options.split()]))
        with RunFile(Path(folder), resume=False, overwrite=False) as file:
            return execute(plan, Settings("", 300, require_gpu=True), pool, file, lambda *_: None)


def main() -> None:
    # Each run has a process of its own. They all start and warm up now, which takes longer than a run.
    order = [index % 3 != 0 for index in range(UNCHANGED_RUNS + SLOWED_RUNS)]
    with ExitStack() as stack, ThreadPoolExecutor(12) as threads:
        pools = [stack.enter_context(closing(LocalPool(1))) for _ in order]
        list(threads.map(partial(run_once, command="validate"), pools, order))
        runs = [(slowed, run_once(pool, slowed)) for pool, slowed in zip(pools, order, strict=True)]
    unchanged, slow = ([run for slowed, run in runs if slowed == wanted] for wanted in (False, True))

    quiet = [diff(old, new, 0.03) for old, new in combinations(unchanged, 2)]
    drift = max(abs(change.ratio.mid - 1) for result in quiet for change in result.changes if change.ratio)
    planted = [diff(unchanged[index % len(unchanged)], new, 0.03) for index, new in enumerate(slow)]
    changes = [next(c for c in result.changes if (c.case, c.kernel) == (CASE, "mine")) for result in planted]
    found = sum(c.finding == "slower" and r.exit_status == KERNEL_FAILED for c, r in zip(changes, planted, strict=True))
    publish(
        "diff_gate",
        "The regression gate",
        f"Each run is a process of its own, and times two kernels on bf16 32x4096 and {CASE}. The threshold is 3%.",
        f"- Unchanged code: {sum(result.exit_status != OK for result in quiet)} alarms in all {len(quiet)} pairs of "
        f"{len(unchanged)} runs. The largest change in any case was {drift:.1%}.\n"
        f"- A slowdown planted in {CASE} ({changes[0].old}) was found in {found} of {len(slow)} runs. "
        f"Its median size was {median(change.ratio.mid - 1 for change in changes if change.ratio):.1%}.",
    )


if __name__ == "__main__":
    main()
