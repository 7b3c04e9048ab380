"""The four ops under compute-sanitizer, on each launch plan and each option of the library.

`--sanitize` reaches only the calls that the bench makes, and starts a process for each kernel and dtype.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import torch
from torch import Tensor

from benchmarks.page import publish, require_gpu
from workbench.building.toolchain import find_tool
from workbench.nn.cross_entropy import cross_entropy, token_log_probs
from workbench.nn.functional import add_rms_norm, rms_norm
from workbench.nn.layer_norm import layer_norm
from workbench.nn.softmax import log_softmax, softmax
from workbench.ops.shape import shapes
from workbench.ops.tensors import DTYPES
from workbench.reporting.text import table

OPS, TOOLS = ("rms_norm", "layer_norm", "softmax", "cross_entropy"), ("memcheck", "racecheck")
# Triton compiles a kernel for each width, and so has few: one warp, a block, and a row that it reads twice.
SHAPES = {
    "cuda": shapes(
        "40x77 300x128 200x769 200x768 5x3072 270x4096 5x4097 3x12288 140x16384 2x70001 2x151936 3x600000 1x600001 "
        "3200x4096"
    ),
    "triton": shapes("200x769 5x4096 2x70001"),
}
DTYPES_OF = {"cuda": ("bf16", "fp32", "fp16"), "triton": ("bf16",)}


def _results(op: str, x: Tensor, kernel: str) -> Iterator[Tensor]:
    rows, width = x.shape
    weight, bias = (torch.rand(width, dtype=x.dtype, device="cuda", requires_grad=True) for _ in range(2))
    target = torch.randint(width, (rows,), device="cuda")
    if op == "softmax":
        yield (log_softmax if width % 2 else softmax)(x, kernel=kernel)
    elif op == "rms_norm":
        yield rms_norm(x, weight, kernel=kernel)
        if rows < 1000:
            yield torch.add(*add_rms_norm(x, torch.randn_like(x), weight, kernel=kernel))
        if rows < 1000 and kernel == "cuda_fused":
            yield rms_norm(x, weight.float(), weight_offset=1.0, kernel=kernel)
    elif op == "layer_norm":
        yield layer_norm(x, weight, bias, kernel=kernel)
        if kernel == "cuda_fused":
            yield layer_norm(x, weight.float(), None, kernel=kernel)
    else:
        target[0] = width  # no class, which must cause no stray read
        yield cross_entropy(x, target, kernel=kernel)
        if kernel.startswith("cuda") or width % 2:
            yield cross_entropy(x, target, weight=weight.detach(), label_smoothing=0.1, kernel=kernel)
            yield token_log_probs(x, target, 0.7, entropy=True, kernel=kernel)[1]


def exercise(op: str, language: str, dtype: str) -> None:
    calls = 0
    for shape, strategy in product(SHAPES[language], ("fused", "two_stage")):
        if shape.rows > 1000 and (op.endswith("norm"), dtype, strategy) != (True, "bf16", "fused"):
            continue  # it is for the blocks that race
        print(op, language, dtype, shape, strategy, file=sys.stderr)
        x = torch.randn(shape, dtype=DTYPES[dtype], device="cuda", requires_grad=True)
        for result in _results(op, x, f"{language}_{strategy}"):
            result.backward(torch.ones_like(result))
            calls += 1
    torch.cuda.synchronize()
    print(f"{calls} calls")


def sanitize(op: str, language: str, dtype: str, tool: str) -> list[str]:
    # With no cache each tensor is an allocation of its own, and with padding the next one does not follow it.
    options = ["--tool", tool, "--launch-timeout", "0", "--report-api-errors", "no", "--print-limit", "3"]
    options += ["--target-processes", "application-only", "--kernel-name-exclude", "kns=native"]
    options += ["--padding", "512"] if tool == "memcheck" else []
    program = find_tool("compute-sanitizer") or sys.exit("this benchmark needs the toolkit's compute-sanitizer")
    command = [program, *options, sys.executable, "-m", "benchmarks.sanitized_plans", op, language, dtype]
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    log = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False).stdout
    print(op, language, dtype, log, file=sys.stderr)
    calls, summary = re.search(r"(\d+) calls", log), re.search(r"SUMMARY: (.*)", log)
    findings = calls[1] if calls else "DID NOT FINISH", summary[1] if summary else "NO SUMMARY"
    return [op, language, dtype, tool, *findings]


def main() -> None:
    require_gpu()
    kinds = [(language, dtype) for language, dtypes in DTYPES_OF.items() for dtype in dtypes]
    jobs = [(op, language, dtype, tool) for op, (language, dtype), tool in product(OPS, kinds, TOOLS)]
    with ThreadPoolExecutor() as pool:
        rows = list(pool.map(lambda job: sanitize(*job), jobs))
    publish(
        "sanitized_plans",
        "The four ops under compute-sanitizer",
        "Each call is a forward and a backward pass, fused or in two stages. The CUDA kernels run in three dtypes at "
        f"{', '.join(map(str, SHAPES['cuda'][:-1]))}, and the norms' in bf16 at {SHAPES['cuda'][-1]} too. "
        f"The Triton ones run in bf16 at {', '.join(map(str, SHAPES['triton']))}.",
        table(["op", "language", "dtype", "tool", "calls", "its summary"], rows),
    )


if __name__ == "__main__":
    exercise(*sys.argv[1:]) if sys.argv[1:] else main()
