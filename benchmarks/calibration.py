"""Measures the harness: how often it names a winner between equals, and how often it finds 3%."""

import gc
import itertools
from collections import Counter
from functools import partial
from statistics import median

import torch
from torch import Tensor

from benchmarks.page import publish, require_gpu
from workbench import rms_norm
from workbench.kernels.kernel import Function
from workbench.ops import find_op
from workbench.ops.shape import Shape, shapes
from workbench.reporting.text import table
from workbench.timing.harness import time_kernels
from workbench.timing.ring import MAX_CALLS
from workbench.timing.statistics import outcome, ratio

SHAPES = shapes("1x4096 32x4096 4096x4096 8192x4097 16384x4096")
SAME, PLANTED = 40, 20  # comparisons for each shape


def three_percent_apart(kernel: Function, shape: Shape) -> tuple[Function, Function]:
    """A fast and a slow kernel. A large shape gets 3% more rows. A small one, whose time is latency, 3% more calls."""
    calls = itertools.count()

    def with_extra_calls(x: Tensor, weight: Tensor, eps: float) -> object:
        if next(calls) % MAX_CALLS < 3:
            kernel(x, weight, eps)
        return kernel(x, weight, eps)

    if shape.rows < 1000:
        return kernel, with_extra_calls
    return lambda x, weight, eps: kernel(x[: round(shape.rows / 1.03)], weight, eps), kernel


def compare(shape: Shape, seed: int, planted: bool) -> tuple[str, float]:
    op, kernel = find_op("forward"), partial(rms_norm, kernel="cuda_fused")
    inputs = op.draw(shape, torch.bfloat16, torch.device("cuda"), seed)
    a, b = three_percent_apart(kernel, shape) if planted else (kernel, kernel)
    times = time_kernels(
        op, inputs, {"a": a, "b": b} if seed % 2 else {"b": b, "a": a}, seed=seed, controls=False
    ).block_us
    torch.cuda.empty_cache()
    return outcome(times["a"], times["b"]), ratio(times["b"], times["a"]).mid - 1


def main() -> None:
    require_gpu()
    gc.disable()  # a collection during a capture would ruin it
    rows, winners, found = [], 0, 0
    for shape in SHAPES:
        same = [compare(shape, seed, planted=False) for seed in range(SAME)]
        planted = [compare(shape, SAME + seed, planted=True) for seed in range(PLANTED)]
        tally, hits = Counter(verdict for verdict, _ in same), sum(verdict == "win" for verdict, _ in planted)
        winners, found = winners + tally["win"] + tally["loss"], found + hits
        rows.append(
            [
                *(f"bf16 {shape}", tally["win"] + tally["loss"], tally["tie"], tally["undecided"]),
                f"{max(abs(difference) for _, difference in same):.2%}",
                *(f"{hits} of {PLANTED}", f"{median(difference for _, difference in planted):.2%}"),
            ]
        )
    publish(
        "calibration",
        "Calibration of the harness",
        f"Of {SAME * len(SHAPES)} comparisons of cuda_fused with itself, {winners} named a winner. "
        f"Of {PLANTED * len(SHAPES)} with 3% more work planted on one side, {found} found it.",
        table(["case", "false winners", "ties", "undecided", "largest gap", "planted: found", "its median size"], rows),
    )


if __name__ == "__main__":
    main()
