"""A process in which kernels run, seen from outside. It is started on demand, and again after it dies."""

import math
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from workbench.building.sources import PACKAGE
from workbench.validation.verdict import Verdict
from workbench.workers.job import Activity, Fault, NeedsEager

BUILD_SECONDS = 900  # a compiler is not a kernel, so a short --timeout does not apply to it
_TOOL_SECONDS = 300  # the bench's own work has no limit, except under a tool, which may hold a process for ever


class Worker:
    """Calls the functions of `service`. `prefix` is a program to run it under."""

    def __init__(
        self, service: str = "workbench.workers.bench", prefix: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        self._command = [*prefix, sys.executable, "-P", "-m", "workbench.workers.serve", service]
        self._tool = os.path.basename(prefix[0]) if prefix else None
        self._env = dict(env or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()
        self._guests: set[str] = set()  # the kernels that this process has run
        self.closed = False

    def _start(self) -> subprocess.Popen[bytes]:
        keep = self._resources.enter_context
        self._log = keep(tempfile.TemporaryFile())  # noqa: SIM115
        search = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *self._checkout()]))
        env = {**os.environ, "PYTHONPATH": search, **self._env}
        pipe = subprocess.PIPE
        process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=self._log, env=env, process_group=0)
        self._process = keep(process)
        # Kills the whole group once this pipe closes, which it does even if this process gets SIGKILL.
        keep(subprocess.Popen(["sh", "-c", "read _; kill -KILL 0"], stdin=pipe, process_group=process.pid))
        assert process.stdin and process.stdout
        self._requests = keep(Connection(os.dup(process.stdin.fileno()), readable=False))
        self._replies = keep(Connection(os.dup(process.stdout.fileno()), writable=False))
        return process

    @staticmethod
    def _checkout() -> list[str]:
        """The worker must import this copy of the package, also where it is not installed."""
        return [str(PACKAGE.parent)] if (PACKAGE.parent / "pyproject.toml").exists() else []

    def stop(self, patience: float = 0) -> None:
        """Ends the process and all that it started. With `patience`, it may first exit by itself."""
        process, self._process = self._process, None
        if process is None:
            return
        with suppress(OSError, subprocess.TimeoutExpired):
            if patience:
                self._requests.send(None)
                process.wait(patience)
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):  # some leave the group
                with suppress(psutil.Error):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        self._resources.close()
        self._guests.clear()

    def close(self) -> None:
        """Ends a call that another thread is waiting on, and allows no more."""
        self.closed = True
        if process := self._process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _last_words(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        lines = os.pread(self._log.fileno(), 500, max(0, size - 500)).decode(errors="replace").strip().splitlines()
        return f": {lines[-1]}" if lines else ""

    def _death(self, process: subprocess.Popen[bytes], activity: Activity) -> Fault:
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        code = process.returncode or 0
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        if code == -signal.SIGKILL:
            how = "killed, most likely for lack of memory"
        status = "environment" if activity.kernel is None or code == -signal.SIGKILL else "crashed"
        return Fault(
            activity.kernel, Verdict(status, f"the process ended ({how}){activity.where}{self._last_words()}"), True
        )

    def _exchange(self, function: str, arguments: tuple[Any, ...], timeout: float) -> Any:
        if self.closed:
            raise InterruptedError
        process, activity = self._process or self._start(), Activity(None)
        try:
            self._requests.send((function, arguments))
            while True:
                self._await_reply(process, activity, timeout)
                reply = self._replies.recv()
                if not isinstance(reply, Activity):
                    return reply
                activity = reply
                self._guests |= {activity.kernel} if activity.kernel else set()
        except (EOFError, OSError):
            raise self._death(process, activity) from None

    def _await_reply(self, process: subprocess.Popen[bytes], activity: Activity, timeout: float) -> None:
        """A child of a dead worker may hold the pipe open, so look at the process too."""
        limit, status, where = timeout, "timeout", activity.where
        if activity.kernel is None:
            limit, status, where = _TOOL_SECONDS if self._tool else math.inf, "environment", f" under {self._tool}"
        elif activity.building:
            limit, status = max(timeout, BUILD_SECONDS), "environment"
        waited = 0.0
        while not self._replies.poll(0.25):
            waited += 0.25
            if process.poll() is not None:
                raise EOFError
            if waited >= limit:
                raise Fault(activity.kernel, Verdict(status, f"no answer after {limit:g} s{where}"), True)

    def call(self, function: str, *arguments: Any, timeout: float = BUILD_SECONDS) -> Any:
        """Returns what the function returns and raises what it raises. A crash or a hang is a Fault."""
        try:
            reply = self._exchange(function, arguments, timeout)
        except Fault as death:
            had_company = bool(self._guests - {death.kernel})
            self.stop()
            if (death.verdict.status == "crashed" or death.kernel is None) and had_company and function != "time":
                # An earlier kernel may have damaged the process. Blame this one, or the machine, only if it dies alone.
                return self.call(function, *arguments, timeout=timeout)
            raise
        if isinstance(reply, NeedsEager) or (isinstance(reply, Fault) and reply.spoils_process):
            self.stop()
        if isinstance(reply, Exception):
            raise reply
        return reply
