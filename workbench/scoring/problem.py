"""A problem, seen from outside its process: its cases, its baselines, and the way to ask about an answer."""

import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.building.sources import checksum, with_dependencies
from workbench.errors import EnvironmentFailure, UsageError
from workbench.kernels.registry import Entry, Origin, check_file, source_checksum
from workbench.ops import name_of_file
from workbench.ops.outline import Options, Outline
from workbench.runs.case import Case, Kind
from workbench.scoring.messages import Posed, TrialKey
from workbench.timing.statistics import Times
from workbench.workers.job import Fault, Job, NeedsEager
from workbench.workers.turns import Turn, Use
from workbench.workers.worker import Worker


@dataclass(frozen=True)
class Rules:
    """What a verdict depends on, beyond the two files."""

    timeout: float
    seed: int = 0
    dtypes: tuple[str, ...] = ()  # none: the problem's own
    allow_tf32: bool = False
    max_memory: int | None = None  # of the host, for one solution
    compiled: bool = False  # also measure against torch.compile
    allclose: bool = False  # also try KernelBench's criterion


@dataclass(eq=False)
class Problem:
    """Several threads may use one. Whoever needs both takes `lock` first and the GPU second."""

    source: str | Path
    rules: Rules
    env: Mapping[str, str]
    lock: threading.RLock = field(default_factory=threading.RLock)

    def __post_init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="workbench-")
        self._worker = Worker("workbench.scoring.problem_service", env=self.env)
        self._known: dict[object, Any] = {}
        self._emulated: Problem | None = None
        self.path = self.source if isinstance(self.source, Path) else Path(self._folder.name, "problem.py")
        if isinstance(self.source, str):
            self.path.write_text(self.source, "utf-8", "replace")

    def close(self) -> None:
        self._worker.close()
        with self.lock:
            self._worker.stop()
            if self._emulated:
                self._emulated.close()
            self._folder.cleanup()

    def emulated(self) -> "Problem":
        with self.lock:
            self._emulated = self._emulated or Problem(self.path, self.rules, {**self.env, "CUDA_VISIBLE_DEVICES": ""})
            return self._emulated

    @cached_property
    def job(self) -> Job:
        check_file(self.path, (".py",), "a problem")
        typed, files = str(self.path), with_dependencies(self.path)
        label, rules = name_of_file(self.path), self.rules
        return Job(label, rules.seed, None, rules.timeout, {typed: typed}, {}, typed, checksum(files))

    def job_for(self, entry: Entry) -> Job:
        paths = self.job.paths | {entry.path: entry.path}
        return replace(self.job, paths=paths, checksums={entry.name: source_checksum(entry)})

    def _call(self, turn: Turn, function: str, *arguments: Any, use: Use = Use.SHARED) -> Any:
        def answer(question: Any) -> None:
            turn.switch(*question.arguments)

        with turn.using(Use.NONE), self.lock:
            if not self._worker.is_running:
                self._worker.call("start")
            with turn.using(use):
                return self._worker.call(function, *arguments, timeout=self.rules.timeout, answer=answer)

    def ask(self, turn: Turn, function: str, *arguments: Any) -> Any:
        try:
            return self._call(turn, function, self.job, *arguments)
        except Fault as fault:
            raise EnvironmentFailure(fault.verdict.message) from None

    def _once(self, turn: Turn, key: object, work: Callable[[], Any]) -> Any:
        """A fault of the problem's own is remembered too, and one of the machine is not."""
        if key not in self._known:
            with turn.using(Use.NONE), self.lock:
                if key not in self._known:
                    try:
                        self._known[key] = work()
                    except UsageError as fault:
                        self._known[key] = fault
        if isinstance(known := self._known[key], UsageError):
            raise UsageError(str(known))
        return known

    def outline(self, turn: Turn) -> Outline:
        outline: Outline = self._once(turn, "outline", lambda: self.ask(turn, "outline"))
        return outline

    def cases(self, turn: Turn) -> list[Case]:
        """Its shapes in each dtype. Each has its fixtures too."""
        suite = self.outline(turn).suites["default"]
        options = Options({"allow_tf32": True} if self.rules.allow_tf32 else {})
        dtypes = self.rules.dtypes or suite.dtypes
        return [Case(Kind.SHAPE, dtype, shape, options) for dtype in dtypes for shape in suite.shapes]

    def reference(self, turn: Turn) -> Entry:
        """As a solution."""
        function = "Model" if self.outline(turn).has_fixed_sizes else "reference"
        return Entry("the reference", Origin.FILE, path=str(self.path), function=function)

    def pose(self, turn: Turn, case: Case) -> Posed:
        posed: Posed = self._once(turn, case, lambda: self.ask(turn, "pose", case, self._folder.name))
        return posed

    def pose_one(self, turn: Turn, key: TrialKey) -> str | None:
        file: str | None = self._once(turn, key, lambda: self.ask(turn, "pose_one", key, self._folder.name))
        return file

    def baseline(self, turn: Turn, case: Case, compiled: bool, eager: bool) -> Times | None:
        """The reference's times. None if it cannot be captured in a graph, or cannot be compiled."""

        def measure() -> Times | None:
            entry = None if compiled else self.reference(turn)
            job = self.job_for(entry) if entry else self.job
            try:
                self._call(turn, "warm_up", job, case, entry)
                times: Times = self._call(turn, "time", job, case, entry, eager, use=Use.ALONE)
            except (NeedsEager, Fault) as error:
                if compiled or not eager:
                    return None
                raise EnvironmentFailure(f"the reference cannot be timed: {error}") from None
            return times

        times: Times | None = self._once(turn, (case, compiled, eager), measure)
        return times
