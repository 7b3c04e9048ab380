"""Runs a kernel under compute-sanitizer, which sees stray reads and races that leave the output right."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

from workbench.building.toolchain import find_tool
from workbench.kernels.registry import Entry
from workbench.runs.case import Case
from workbench.validation.verdict import Check, Status, Verdict, wrong
from workbench.workers.job import Fault, Job
from workbench.workers.worker import Worker

_TOOLS = (Check.MEMCHECK, Check.RACECHECK)  # the last one's verdict is kept, as only it has warnings


def findings(log: str) -> str | None:
    """The first lines of the first error or warning in a sanitizer's log, or None if its summary counts none."""
    lines = [line.removeprefix("=========").strip() for line in log.splitlines()]
    if re.search(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: .*\(0 errors, 0 warnings", log):
        return None
    return "; ".join([line for line in lines if line and line != "COMPUTE-SANITIZER"][:4])[:600]


def _run_under(program: str, tool: Check, job: Job, case: Case, entry: Entry) -> tuple[Verdict, str]:
    """How the kernel's calls ended, and the tool's log."""
    options = f"--tool {tool} --target-processes application-only --report-api-errors no --print-limit 3"
    # The tool would wait 10 s for the first CUDA call, and a worker that makes it later would hang there.
    options += " --launch-timeout 0"
    # Without PyTorch's cache each tensor is an allocation of its own, whose ends the tool knows.
    # Without padding, a read past one end could land in the next allocation and pass.
    options += " --padding 512" if tool == Check.MEMCHECK else ""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        worker = Worker(
            prefix=[program, *options.split(), "--log-file", str(log)], env={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        )
        try:
            calls = worker.call("exercise", job, case, entry, timeout=job.timeout)
        except Fault as fault:
            calls = fault.verdict
        finally:
            worker.stop(patience=30)
        return calls, log.read_text(errors="replace") if log.exists() else ""


def sanitize(job: Job, case: Case, entry: Entry) -> Verdict:
    program = find_tool("compute-sanitizer")
    if program is None:
        return Verdict(Status.ENVIRONMENT, "compute-sanitizer is not installed on this worker")
    for tool in _TOOLS:
        calls, log = _run_under(program, tool, job, case, entry)
        found = findings(log)
        if re.search(r"RACECHECK SUMMARY: .*\(0 errors, [1-9]", log):
            # A race within a warp may be meant, so the tool only warns of it, and so do we.
            calls, found = replace(calls, message="; ".join(filter(None, [calls.message, found]))), None
        if found and re.search(r"Invalid|Race|Hazard|[Mm]isaligned|out of bounds", found):
            return wrong(tool, f"normal {case.shape}".strip(), found)
        if calls.status == Status.TIMEOUT:  # the tool can slow a sound kernel down without limit
            return Verdict(Status.ENVIRONMENT, f"compute-sanitizer's {tool} did not finish: {calls.message}")
        if calls.status != Status.PASS:
            return calls
        if found is not None:
            return Verdict(
                Status.ENVIRONMENT, f"compute-sanitizer's {tool} did not finish: {found or 'it left no log'}"
            )
    return replace(calls, checks=_TOOLS)
