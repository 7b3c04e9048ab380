"""Scores solutions, several at once, with their problems kept warm."""

import os
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import psutil

from workbench.errors import EnvironmentFailure, UsageError
from workbench.kernels.registry import Entry, check_file, has_own_cuda
from workbench.ops.shape import DTYPE_SPELLINGS, ITEM_BYTES
from workbench.runs.records import Machine
from workbench.scoring.candidate import Candidate
from workbench.scoring.judging import Judging
from workbench.scoring.problem import Problem, Rules
from workbench.scoring.score import Score, feedback
from workbench.scoring.seats import Seats
from workbench.scoring.sources import entry_for, write_solution
from workbench.validation.verdict import Status, Verdict
from workbench.workers.job import Fault
from workbench.workers.turns import Turn
from workbench.workers.worker import Worker, ask

TIMEOUT_SECONDS = 120.0
_IDLE_PROBLEMS = 4  # that are kept, with their answers

Source = str | os.PathLike[str]


def usual_jobs() -> int:
    return max(2, min(8, len(os.sched_getaffinity(0)) // 2))  # a build has two compilers


def _dtype(given: object) -> str:
    if (name := DTYPE_SPELLINGS.get(str(given).strip().lower().removeprefix("torch."))) is None:
        raise UsageError(f"unknown dtype {given!r}; choose from {', '.join(ITEM_BYTES)}")
    return name


def _failed(status: Status, message: object) -> Score:
    return Score(status, feedback(Verdict(status, str(message))))


def _text_or_path(source: Source) -> str | Path:
    return source if isinstance(source, str) else Path(source).resolve()


class Judge:
    """Scores generated kernels. Any number of threads may use one.

    Args:
        timeout: The seconds after which a call has hung.
        jobs: How many solutions are built and checked at once.
        dtypes: Those to judge in, in place of each problem's own.
        allow_tf32: Whether fp32 products may have TF32's precision.
        max_memory: The bytes of the host's memory that one solution may take.
        compiled: Also measure the speed against torch.compile.
        allclose: Also try KernelBench's criterion.
    """

    def __init__(
        self,
        timeout: float = TIMEOUT_SECONDS,
        jobs: int | None = None,
        *,
        seed: int = 0,
        dtypes: object = (),
        allow_tf32: bool = False,
        max_memory: int | None = None,
        compiled: bool = False,
        allclose: bool = False,
    ) -> None:
        if not timeout > 0 or (jobs is not None and jobs < 1):
            raise UsageError("a judge's timeout and jobs must be above 0")
        self.jobs = jobs or usual_jobs()
        names = tuple(map(_dtype, dtypes if isinstance(dtypes, Iterable) and not isinstance(dtypes, str) else [dtypes]))
        self.rules = Rules(timeout, seed, names, allow_tf32, max_memory, compiled, allclose)
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, len(os.sched_getaffinity(0)) // self.jobs))
        self._env = {"OMP_NUM_THREADS": threads, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        if (gpu := os.environ.get("WORKBENCH_JUDGE_GPU")) is not None:
            self._env["CUDA_VISIBLE_DEVICES"] = gpu
        self._seats, self._lock, self._is_closed = Seats(self.jobs), threading.RLock(), False
        self._problems: dict[object, Problem] = {}  # the latest to be used is the last
        self._users = Counter[Problem]()
        self._workers: set[Worker] = set()
        self._machine: Machine | None = None
        self._gpu: str | None = None  # its UUID

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A call that is still under way raises InterruptedError."""
        self._is_closed = True
        for worker in self._workers.copy():
            worker.close()
        with self._lock:
            problems = list(self._problems.values())
        for problem in problems:
            problem.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise InterruptedError("the judge is closed")

    @contextmanager
    def _worker(self, service: str, env: dict[str, str]) -> Iterator[Worker]:
        self._workers.add(worker := Worker(service, env=env))
        try:
            self._require_open()
            yield worker
        finally:
            worker.stop()
            self._workers.discard(worker)

    @property
    def machine(self) -> Machine:
        with self._lock:
            if self._machine is None:
                with self._worker("workbench.workers.bench", self._env) as worker:
                    self._gpu, self._machine = ask(worker, "device_id"), ask(worker, "machine")
            return self._machine

    def _drop_idle_problems(self, keep: int) -> None:
        with self._lock:
            idle = [key for key, problem in self._problems.items() if not self._users[problem]]
            for key in idle[: max(0, len(idle) - keep)]:
                del self._users[problem := self._problems.pop(key)]
                problem.close()

    @contextmanager
    def _problem(self, source: str | Path) -> Iterator[Problem]:
        key = source, isinstance(source, Path) and source.is_file() and source.stat().st_mtime_ns
        with self._lock:
            self._require_open()
            problem = self._problems.pop(key) if key in self._problems else Problem(source, self.rules, self._env)
            self._problems[key] = problem
            self._users[problem] += 1
        try:
            yield problem
        finally:
            with self._lock:
                self._users[problem] -= 1
            self._drop_idle_problems(_IDLE_PROBLEMS)

    @contextmanager
    def _candidate(self, problem: Problem, entry: Entry, turn: Turn) -> Iterator[Candidate]:
        max_memory = self.rules.max_memory or psutil.virtual_memory().total // (self.jobs + 1)
        with (
            self._worker("workbench.scoring.solution_service", dict(problem.env)) as worker,
            Candidate(problem, entry, turn, worker, max_memory) as candidate,
        ):
            yield candidate

    def _attempt(self, source: str | Path, entry: Entry, is_last: bool) -> Score:
        try:
            has_gpu = self.machine.card is not None
            with Turn(self._gpu) as turn, self._problem(source) as problem:
                score = Judging(problem, entry, turn, has_gpu, self._candidate).run()
                if score.status == Status.ENVIRONMENT and is_last:
                    # A solution can exhaust the memory, or say that it has. Is the machine enough for the reference?
                    problem.ask(turn, "check_tools", has_own_cuda(entry))
                    if Judging(problem, problem.reference(turn), turn, has_gpu, self._candidate).can_pass():
                        return _failed(Status.CRASHED, score.feedback.removeprefix(f"{Status.ENVIRONMENT}: "))
                return score
        except InterruptedError:
            raise InterruptedError("the judge is closed") from None
        except (EnvironmentFailure, OSError, Fault) as error:
            return _failed(Status.ENVIRONMENT, error.verdict.message if isinstance(error, Fault) else error)

    def _score_file(self, problem: str | Path, solution: Path) -> Score:
        try:
            check_file(solution, (".py", ".cu"), "a solution")
        except UsageError as error:
            return _failed(Status.BUILD_FAILED, error)
        entry = entry_for(solution, problem)
        with self._seats.one():
            score = self._attempt(problem, entry, is_last=False)
        if score.status == Status.ENVIRONMENT:  # another solution, or another problem's answers, may be to blame
            with self._seats.all():
                self._drop_idle_problems(0)
                score = self._attempt(problem, entry, is_last=True)
        return score

    def score(self, problem: Source, solution: Source) -> Score:
        """Each is its source as a string, or its file as a Path.

        If the machine or the problem is at fault, the status is `environment` and the reward is None.
        """
        given = _text_or_path(solution)
        try:
            with tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True) as folder:
                path = write_solution(given, Path(folder)) if isinstance(given, str) else given
                return self._score_file(_text_or_path(problem), path)
        except UsageError as error:
            return replace(_failed(Status.ENVIRONMENT, f"the problem is at fault: {error}"), is_problems_fault=True)

    def score_all(self, pairs: Iterable[tuple[Source, Source]]) -> list[Score]:
        """Side by side, and problem by problem. The scores are in the pairs' order."""
        listed = list(pairs)
        order = sorted(range(len(listed)), key=lambda index: os.fspath(listed[index][0]))
        with ThreadPoolExecutor(self.jobs) as threads:
            scores = dict(zip(order, threads.map(lambda index: self.score(*listed[index]), order), strict=True))
        return [scores[index] for index in range(len(listed))]
