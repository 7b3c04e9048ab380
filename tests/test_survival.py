"""A run outlives its kernels and its machine."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.helpers import EXAMPLES, HONEST, ROOT, doing, wait_until, write
from workbench.runs.store import read_run

SMALL = ("--shape", "6x40", "--dtype", "fp32")
TWO_WIDTHS = ("--shape", "6x40", "--shape", "6x48", "--dtype", "fp32")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_crash_an_exit_or_a_hang_costs_one_kernel_its_verdict(cli):
    hang = "open('pids', 'w').write(f'{os.getpid()} {subprocess.Popen([\"sleep\", \"600\"]).pid}'); time.sleep(600)"
    files = {
        "segfault.py": doing("ctypes.string_at(8)"),
        "exits.py": doing("os._exit(0)"),
        "raises.py": doing("sys.exit(0)"),
        "hangs.py": doing(hang),
        "illegal.cu": (EXAMPLES / "simple.cu").read_text().replace("y += blockIdx.x * width", "y += 1LL << 44"),
        "chatty.py": doing("print('noise'); sys.stdin.read()"),
    }
    result = cli("validate", *(write(name, text) for name, text in files.items()), "--timeout", "8", *SMALL)
    assert list(result.statuses.values()) == ["crashed", "crashed", "crashed", "timeout", "crashed", "pass"]
    assert result.status == 1 and "Segmentation fault" in result.out
    assert [line.split()[5] for line in result.out.splitlines() if line.endswith("--timeout 8")] == ["hangs.py"]
    assert all(is_gone(int(pid)) for pid in Path("pids").read_text().split())


def test_ctrl_c_ends_what_has_left_the_workers_group_as_a_compiler_does(cli):
    starts = "open('pid', 'w').write(str(subprocess.Popen(['sleep', '600'], process_group=0).pid)); time.sleep(600)"
    with start(write("k.py", doing(starts)), *SMALL) as process:
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    wait_until(lambda: is_gone(int(Path("pid").read_text())), 10)


def test_a_process_that_dies_after_a_kernel_has_returned_does_not_end_the_run(cli):
    write("late.py", doing("sys.modules['workbench.workers.bench'].machine = os.abort"))
    result = cli("validate", "late.py", "--only", "torch", *SMALL)
    assert (result.status, result.statuses["torch"]) == (0, "pass"), result.err


def test_running_out_of_memory_is_not_the_kernels_fault_and_is_tried_again(cli):
    write("hungry.py", doing("os.path.exists('enough') or x.new_empty(1 << 45)"))
    result = cli("validate", "hungry.py", *SMALL)
    assert (result.status, result.statuses) == (3, {"hungry": "environment"})
    write("enough", "")
    result = cli("validate", "hungry.py", *SMALL, "--resume")
    assert (result.status, result.statuses) == (0, {"hungry": "pass"})


def test_a_missing_compiler_is_not_the_kernels_fault(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = cli("validate", EXAMPLES / "simple.cu", "--only", "torch", *SMALL)
    assert (result.status, result.statuses) == (3, {"simple": "environment", "torch": "pass"})


def start(*arguments, prefix=()):
    """A script's background job ignores Ctrl-C, and so would all that it starts."""
    prefix = ["env", "--default-signal=INT", *prefix]
    command = [*prefix, sys.executable, "-m", "workbench", "validate", "--out", "run", "--jobs", "1", *arguments]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_resume_does_only_what_an_interruption_left(cli, how):
    pause = "(open('pid', 'w').write(str(os.getpid())), time.sleep(600))"
    write(
        "k.py",
        doing(f"print(x.shape[1], file=open('calls', 'a')); x.shape[1] == 40 or os.path.exists('pid') or {pause}"),
    )
    with start("k.py", *TWO_WIDTHS) as process:
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        assert cli("validate", "k.py", *TWO_WIDTHS, "--resume").refused(2, "another run is writing")
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    wait_until(lambda: is_gone(int(Path("pid").read_text())), 20)
    assert len(read_run(Path("run")).records) == 1

    before = Path("run/run.jsonl").read_bytes()
    Path("run/run.jsonl").write_bytes(before + b'{"case":{"kind":"fix')
    result = cli("validate", "k.py", *TWO_WIDTHS, "--resume")
    assert result.status == 0 and len(result.run.records) == 4
    after = Path("run/run.jsonl").read_bytes()
    assert after.startswith(before) and after.count(b"\n") == 5


def test_a_full_disk_keeps_what_was_finished_and_changes_refuse_to_join_it(cli):
    write("k.py", HONEST)
    with start("k.py", *TWO_WIDTHS, prefix=["prlimit", "--fsize=3072"]) as process:
        assert "cannot write to run/run.jsonl" in process.communicate()[1]
    assert process.returncode == 3 and 0 < len(read_run(Path("run")).records) < 4
    assert cli("validate", "k.py", *TWO_WIDTHS, "--resume").status == 0

    stored = Path("run/run.jsonl").read_bytes()
    write("k.py", HONEST + "# changed")
    assert cli("validate", "k.py", *TWO_WIDTHS, "--seed", 1, "--resume").refused(
        2, "sources of k", "seed (0 then, 1 now)"
    )
    assert Path("run/run.jsonl").read_bytes() == stored
