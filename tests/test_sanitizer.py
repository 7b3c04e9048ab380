import pytest

from tests.helpers import EPS, EXAMPLES, ON_GPU, every_kernel, write
from workbench.kernels.registry import OURS, file_entries, source_checksum
from workbench.kernels.toolchain import find_tool
from workbench.ops import OPS
from workbench.ops.shapes import Shape
from workbench.runs.job import Job
from workbench.runs.plan import Case
from workbench.runs.sanitizer import sanitize

HAS_SANITIZER = ON_GPU and find_tool("compute-sanitizer")
needs_sanitizer = pytest.mark.skipif(not HAS_SANITIZER, reason="needs a GPU and compute-sanitizer")
SMALL = ("--shape", "64x256", "--dtype", "fp32")


@needs_sanitizer
@every_kernel
@pytest.mark.parametrize(("op", "dtype"), list(zip(OPS, ["bf16", "bf16", "fp32"], strict=True)))
def test_our_kernels_are_clean_under_memcheck_and_racecheck(kernel, op, dtype):
    job = Job(op, 0, None, 300, {}, {kernel: source_checksum(OURS[kernel])})
    verdict = sanitize(job, Case("sanitize", dtype, Shape(0, 0), EPS), OURS[kernel])
    assert verdict.status == "pass", verdict


@needs_sanitizer
def test_a_stray_read_that_changes_no_output_is_found(cli):
    source = (EXAMPLES / "simple.cu").read_text()
    write("stray.cu", source.replace("float total = 0.0f;", "float total = float(x[width]) == 12345.0f;"))
    result = cli("validate", "stray.cu", "--sanitize", *SMALL)
    assert result.status == 1 and "fails the memcheck check" in result.out


def test_a_tool_that_never_finishes_is_no_fault_of_the_kernel(tmp_path, monkeypatch):
    """The stand-in only starts the worker, and the kernel hangs in its place."""
    tool = write(tmp_path / "tool", '#!/bin/sh\nwhile [ "$1" != --log-file ]; do shift; done\nshift 2\nexec "$@"\n')
    tool.chmod(0o755)
    monkeypatch.setattr("workbench.runs.sanitizer.find_tool", lambda _: tool)
    (entry,) = file_entries([write(tmp_path / "slow.py", "import time\nrms_norm = lambda *_: time.sleep(600)\n")])
    job = Job("forward", 0, None, 1, {entry.path: entry.path}, {entry.name: source_checksum(entry)})
    verdict = sanitize(job, Case("sanitize", "fp32", Shape(0, 8), EPS), entry)
    assert verdict.status == "environment" and "memcheck did not finish: no answer after 1 s on 5x8" in verdict.message


@pytest.mark.skipif(bool(HAS_SANITIZER), reason="needs a machine without it")
def test_without_the_tool_the_report_says_that_it_did_not_run(cli):
    result = cli("validate", "--only", "torch", "--sanitize", *SMALL)
    assert result.status == 0 and "--sanitize was skipped" in result.report
