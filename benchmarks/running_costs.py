"""How long the commands take from a cold cache, and how much host memory. It needs no GPU."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.page import machine_suffix, publish
from workbench.reporting.text import table


def _memory(process: psutil.Process) -> int:
    """Of the process and all below it, compilers included. A page that they share counts once."""
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


def measure(label: str, *arguments: str) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "WORKBENCH_CACHE": cache, "TRITON_CACHE_DIR": cache}
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *arguments], env=environment, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, _memory(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{label} ended with status {process.returncode}")
    return [label, f"{seconds:.2f}" if seconds < 10 else f"{seconds:.0f}", f"{peak / 2**30:.1f}" if seconds > 1 else ""]


def commands(folder: Path, keep: str | None, more: bool) -> Iterator[list[str]]:
    def command(label: str, *arguments: str, out: str | None = None) -> list[str]:
        return measure(label, "-m", "workbench", *arguments, "--out", out or tempfile.mkdtemp(dir=folder))

    # Its time is a yardstick for the CPU. Its memory is seen only if it lingers.
    label, seconds, _ = measure("import torch", "-c", "import torch")
    yield [label, seconds, measure(label, "-c", "import time, torch; time.sleep(0.6)")[2]]
    yield measure("--help", "-m", "workbench", "--help")
    yield command("validate examples/simple.cu", "validate", "examples/simple.cu")
    yield command("compare", "compare", out=keep)
    if more:
        files = [shutil.copy("examples/simple.cu", f"{folder}/copy{index}.cu") for index in range(20)]
        for count in (5, 10, 20):
            yield command(f"validate, {count} .cu files, bf16", "validate", *files[:count], "--dtype", "bf16")
        yield command("model SmolLM2-135M-Instruct", "model", "HuggingFaceTB/SmolLM2-135M-Instruct")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", metavar="DIR", help="for the run folder of the default compare")
    parser.add_argument("--more", action="store_true", help="also 5, 10 and 20 files in one run, and `model`")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for row in commands(Path(folder), options.keep, options.more):
                rows.append(row)
        finally:  # Ctrl-C keeps what has been measured
            publish(
                "running_costs",
                "What the commands cost",
                "Each starts with no kernel built. Memory is the peak over all of a command's processes together.",
                table(["command", "seconds", "host GiB"], rows),
                suffix=machine_suffix(),
            )


if __name__ == "__main__":
    main()
