"""Solutions a minute: the judge, and a fresh process for each solution."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.generated import FORMULAS, in_cuda, in_triton, problem, write
from benchmarks.page import publish, require_gpu
from workbench.reporting.text import table
from workbench.scoring.judge import Judge, usual_jobs

SIZE, BLOCKS = 2048, (128, 256, 512, 1024)

# What public harnesses do: allclose on five draws, and a hundred timed calls.
FRESH = """
import runpy, sys, torch
problem, solution = map(runpy.run_path, sys.argv[1:])
reference, new = problem["Model"]().cuda(), solution["ModelNew"]().cuda()
for _ in range(5):
    inputs = [each.cuda() for each in problem["get_inputs"]()]
    assert torch.allclose(reference(*inputs), new(*inputs), 1e-4, 1e-4)
for _ in range(100):
    new(*inputs)
    torch.cuda.synchronize()
"""

Pair = tuple[Path, Path]


def pairs(folder: Path, blocks: Sequence[int]) -> list[Pair]:
    """The slow builds come first, so that no core is idle at the end. Every cache starts empty."""
    for variable in ("WORKBENCH_CACHE", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR"):
        os.environ[variable] = str(folder / variable)
    problems = {name: write(folder / f"{name}.py", problem(name, SIZE)) for name in FORMULAS}
    return [
        (problems[name], write(folder / name / f"{language.__name__}_{block}.py", language(name, block)))
        for language in (in_cuda, in_triton)
        for name in FORMULAS
        for block in blocks
    ]


def by_the_judge(listed: Sequence[Pair]) -> float:
    start = time.perf_counter()
    with Judge(timeout=300) as judge:
        scores = judge.score_all(listed)
    if failures := [score.feedback for score in scores if not score.speedup]:
        sys.exit(f"{len(failures)} right solutions have no speedup: {failures[0]}")
    return time.perf_counter() - start


def in_fresh_processes(listed: Sequence[Pair], at_once: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(at_once) as threads:
        list(threads.map(lambda pair: subprocess.run([sys.executable, "-c", FRESH, *pair], check=True), listed))
    return time.perf_counter() - start


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=len(BLOCKS), help="solutions in each language to each problem")
    parser.add_argument("--at-once", action="store_true", help="also run the fresh processes as many at once")
    options, jobs, rows = parser.parse_args(), usual_jobs(), []
    require_gpu()

    def note(way: str, listed: Sequence[Pair], seconds: float) -> None:
        rows.append([way, len(listed), f"{seconds:.0f}", f"{len(listed) * 60 / seconds:.1f}"])
        print(*rows[-1], file=sys.stderr)

    with tempfile.TemporaryDirectory() as folder:
        listed = pairs(Path(folder, "judge"), BLOCKS[: options.blocks])
        note(f"the judge, {jobs} at once", listed, by_the_judge(listed))
        # One in each language will do, as these have no start to spread over more.
        listed = pairs(Path(folder, "in_turn"), BLOCKS[:1])[:: len(FORMULAS)]
        note("a fresh process each, in turn", listed, in_fresh_processes(listed, 1))
        if options.at_once:
            listed = pairs(Path(folder, "at_once"), BLOCKS[:2])
            note(f"a fresh process each, {jobs} at once", listed, in_fresh_processes(listed, jobs))
    publish(
        "judge_throughput",
        "Solutions a minute",
        f"Right solutions to {len(FORMULAS)} problems of {SIZE}x{SIZE} in fp32, half in Triton and half in CUDA "
        "through load_inline, from empty caches. The judge runs all of its checks, and times one solution at a time. "
        "A fresh process tries allclose. Several at once would disturb each other's times.",
        table(["way", "solutions", "seconds", "a minute"], rows),
    )


if __name__ == "__main__":
    main()
