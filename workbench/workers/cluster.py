"""Spreads cases over a Dask cluster with one worker a GPU. Dask places them, and repeats a lost worker's."""

import logging
import os
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, Nanny, Scheduler, SpecCluster, WorkerPlugin, get_worker
from distributed.client import ClosedClientError
from filelock import FileLock

from workbench.building.sources import checksum
from workbench.errors import EnvironmentFailure
from workbench.runs.records import Machine
from workbench.workers.job import Job
from workbench.workers.worker import Worker, ask

MAX_DELIVERY_BYTES = 1 << 30
_WAIT_SECONDS = 600  # for the first worker: on Slurm it may still be in the queue
REJOIN_SECONDS = 60  # for another, once the last one is gone: time enough for a restart


class _Bench(WorkerPlugin):
    """On each Dask worker, also one that joins later: a process for the kernels, so that none can crash Dask."""

    def setup(self, worker: Any) -> None:
        self.worker, self.lock = Worker(forks=False), threading.Lock()  # a warm server would outlast the run

    def teardown(self, worker: Any) -> None:
        self.worker.close()
        with self.lock:
            self.worker.stop()


class _Files(WorkerPlugin):
    """Users' files, unpacked on each worker under the paths that they have here."""

    def __init__(self, paths: list[Path]) -> None:
        if sum(path.stat().st_size for path in paths) > MAX_DELIVERY_BYTES:
            raise EnvironmentFailure(f"the files to send are over the limit of {MAX_DELIVERY_BYTES >> 30} GiB")
        self.contents = {str(path): path.read_bytes() for path in paths}
        self.checksum = checksum(paths)

    def setup(self, worker: Any) -> None:
        self.folder = tempfile.TemporaryDirectory(dir=worker.local_directory)
        copies = [Path(self.folder.name + path) for path in self.contents]
        for copy, content in zip(copies, self.contents.values(), strict=True):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        if checksum(copies) != self.checksum:
            raise EnvironmentFailure(f"the files did not reach {worker.address} whole")

    def teardown(self, worker: Any) -> None:
        self.folder.cleanup()


def _task(name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    plugins: dict[str, Any] = get_worker().plugins
    bench, files = plugins[name], plugins.get(f"{name}-files")
    arguments = tuple(
        replace(a, paths={typed: files.folder.name + path for typed, path in a.paths.items()})
        if isinstance(a, Job) and files
        else a
        for a in arguments
    )
    with bench.lock:
        # Other threads, workers and runs may have the same card. Only one uses it at a time, and so has its memory.
        gpu = ask(bench.worker, "device_id")
        with FileLock(Path(tempfile.gettempdir()) / f"workbench-{gpu}.lock", mode=0o666) if gpu else nullcontext():
            return function(bench.worker, *arguments)


def _local_cluster() -> SpecCluster:
    """A worker for each visible GPU, or two if there is none."""
    probe = Worker()
    try:
        count = ask(probe, "device_count")
    finally:
        probe.stop()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = (visible.split(",") if visible else [str(index) for index in range(count)])[:count] or ["", ""]
    shared = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {
        index: {
            "cls": Nanny,
            "options": {
                **shared,
                "nthreads": 1,
                "silence_logs": logging.ERROR,
                "env": {"CUDA_VISIBLE_DEVICES": device},
            },
        }
        for index, device in enumerate(devices)
    }
    scheduler = {"cls": Scheduler, "options": {**shared, "port": 0, "dashboard": False}}
    return SpecCluster(workers, scheduler, silence_logs=logging.ERROR)


def _lost(error: BaseException) -> EnvironmentFailure:
    return EnvironmentFailure(
        f"the cluster lost its scheduler or too many workers ({type(error).__name__}); --resume goes on"
    )


class ClusterPool:
    def __init__(self, address: str) -> None:
        self._name, self._resources = f"workbench-{uuid.uuid4().hex}", ExitStack()
        self._plugins: set[str] = set()
        try:
            target = self._resources.enter_context(_local_cluster()) if address == "local" else address
            self._client = self._resources.enter_context(Client(target, timeout=10))
            self._client.wait_for_workers(1, timeout=_WAIT_SECONDS)
        except (OSError, ValueError) as error:
            self._resources.close()
            raise EnvironmentFailure(f"no Dask scheduler with a worker answers at {address}: {error}") from None
        self._register(_Bench(), self._name)
        self._executor = self._client.get_executor(pure=False)
        self._waiting: set[Future[Any]] = set()
        self._is_closing = threading.Event()
        threading.Thread(target=self._watch_workers, daemon=True).start()

    def _watch_workers(self) -> None:
        """Dask keeps a task for as long as it has no worker, and says nothing."""
        last_seen, has_said = time.monotonic(), False
        while not self._is_closing.wait(1):
            with suppress(Exception):  # a lost scheduler fails the tasks by itself
                if self._client.nthreads():
                    last_seen, has_said = time.monotonic(), False
                elif not has_said:
                    print(f"The cluster has no worker left; waiting {REJOIN_SECONDS} s for one.", file=sys.stderr)
                    has_said = True
            for result in self._waiting.copy() if time.monotonic() - last_seen > REJOIN_SECONDS else ():
                with suppress(InvalidStateError):
                    result.set_exception(
                        EnvironmentFailure("the cluster has lost all of its workers; --resume goes on")
                    )

    def _register(self, plugin: WorkerPlugin, name: str) -> None:
        try:
            self._client.register_plugin(plugin, name)
        except ImportError as error:
            raise EnvironmentFailure(f"the workbench must be installed on every Dask worker: {error}") from None
        if name not in self._plugins:  # a later one of the same name replaces it
            self._plugins.add(name)
            self._resources.callback(self._unregister, name)

    def _unregister(self, name: str) -> None:
        if self._client.status == "running":
            self._client.unregister_worker_plugin(name)

    def machines(self) -> tuple[Machine, ...]:
        options = {"allow_other_workers": True, "pure": False}
        probes = [
            self._client.submit(_task, self._name, ask, ("machine",), workers=[address], **options)
            for address in self._client.nthreads()
        ]
        return tuple({repr(machine): machine for machine in self._client.gather(probes)}.values())

    def capacity(self, timed: bool) -> int:
        if self._client.status != "running":
            raise _lost(ConnectionError())
        return max(1, len(self._client.nthreads()))

    def deliver(self, job: Job) -> None:
        self._register(_Files(list(map(Path, job.sent))), f"{self._name}-files")

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        result: Future[Any] = Future()

        self._waiting.add(result)
        result.add_done_callback(self._waiting.discard)

        def finish(task: Future[Any]) -> None:
            with suppress(InvalidStateError):  # it was given up
                try:
                    result.set_result(task.result())
                except (KilledWorker, CancelledError) as error:
                    result.set_exception(_lost(error))
                except Exception as error:
                    result.set_exception(error)

        try:
            self._executor.submit(_task, self._name, function, arguments).add_done_callback(finish)
        except ClosedClientError as error:
            raise _lost(error) from None
        return result

    def close(self) -> None:
        self._is_closing.set()
        self._resources.close()
