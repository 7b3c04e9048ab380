"""Starts workers by forking a process that has imported torch and Triton already, and has never touched CUDA.

A fresh worker then takes a fraction of a second, in place of several. The server lasts as long as its client.
"""

import gc
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from workbench.overrides import environment

_PRELOADED = "kernels.loader validation.validator timing.harness workers.machine workers.preparing"
_READ_AT_IMPORT = (
    "PYTHON",
    "LD_",
    "OMP_",
    "MKL_",
    "TORCH",
    "TRITON",
    "CUDA_VISIBLE",
)  # so each set of these has its own server
_MOST_BYTES = 1 << 20
_FORKS_OF_A_LONG_LIFE = 5

_servers: dict[object, tuple[subprocess.Popen[bytes], socket.socket]] = {}
_lock = threading.Lock()


class Forked:
    """As much of `subprocess.Popen` as a worker needs. It leads a process group of its own."""

    def __init__(self, service: str, env: Mapping[str, str], streams: Sequence[int]) -> None:
        self.returncode: int | None = None
        self._news, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)  # its pid, then its exit status
        with theirs, _lock:
            socket.send_fds(_server(env), [pickle.dumps((service, env, os.getcwd()))], [*streams, theirs.fileno()])
        if not (pid := self._news.recv(32)):
            self._news.close()
            raise OSError("the process that starts workers has ended, most likely for lack of memory")
        self.pid = int(pid)

    def wait(self, timeout: float) -> int:
        if self.returncode is None:
            self._news.settimeout(max(timeout, 1e-6))
            try:
                self.returncode = int(self._news.recv(32) or -signal.SIGKILL)
            except TimeoutError:
                raise subprocess.TimeoutExpired("worker", timeout) from None
        return self.returncode

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def __enter__(self) -> "Forked":
        return self

    def __exit__(self, *_: object) -> None:
        with self._news, suppress(subprocess.TimeoutExpired):
            self.wait(60)  # until then its memory, on the GPU too, may still be taken


def _server(env: Mapping[str, str]) -> socket.socket:
    key = os.getpid(), frozenset(each for each in env.items() if each[0].startswith(_READ_AT_IMPORT))
    if key not in _servers or _servers[key][0].poll() is not None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            command, nowhere = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
            server = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=nowhere, stderr=nowhere, env=env, process_group=0
            )
        _servers[key] = server, ours
    return _servers[key][1]


def _become_worker(request: bytes, streams: Sequence[int]) -> NoReturn:
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        service, env, folder = pickle.loads(request)
        os.environ.clear()
        os.environ.update(env)
        os.chdir(folder)
        tempfile.tempdir = None
        import_module("workbench.workers.serve").main(service)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _preload(*names: str) -> None:
    with environment(PYTORCH_NVML_BASED_CUDA_CHECK="1"):  # so that asking for a GPU does not start CUDA
        for name in names:
            with suppress(Exception):  # the worker will meet the same error, and can report it
                import_module(f"workbench.{name}")
    gc.freeze()  # a worker's collections then leave these objects, and their shared pages, alone


def _serve() -> None:
    _preload(*_PRELOADED.split())
    client, children = socket.socket(fileno=os.dup(0)), dict[int, socket.socket]()
    forks = 0
    while True:
        if select.select([client], [], [], 0.02 if children else None)[0]:
            request, descriptors, *_ = socket.recv_fds(client, _MOST_BYTES, 4)
            if not request:
                os._exit(0)
            *streams, news = descriptors
            if (forks := forks + 1) == _FORKS_OF_A_LONG_LIFE:
                _preload("workers.warm")  # a short run would only wait for it
            if (pid := os.fork()) == 0:
                for each in (client, socket.socket(fileno=news), *children.values()):
                    each.close()
                _become_worker(request, streams)
            os.setpgid(pid, pid)
            for stream in streams:
                os.close(stream)
            children[pid] = socket.socket(fileno=news)
            with suppress(OSError):
                children[pid].send(b"%d" % pid)
        while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with children.pop(ended[0]) as listener, suppress(OSError):
                listener.send(b"%d" % os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    _serve()
