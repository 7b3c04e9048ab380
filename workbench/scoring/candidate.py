"""A solution's process, seen from outside. Nothing that it says of its own results is believed."""

import tempfile
from pathlib import Path
from typing import Any, Self

from workbench.errors import EnvironmentFailure, UsageError
from workbench.kernels.registry import Entry
from workbench.runs.case import Case
from workbench.scoring.messages import ALLCLOSE_TRIALS, Topic, TrialKey
from workbench.scoring.problem import Problem
from workbench.timing.statistics import Times
from workbench.validation.verdict import Check, Status, Verdict, wrong
from workbench.workers.job import Fault, NeedsEager, Query
from workbench.workers.turns import Turn, Use
from workbench.workers.worker import Tenant, Worker


class Candidate:
    """Each method raises a Fault if the solution fails in it."""

    def __init__(self, problem: Problem, entry: Entry, turn: Turn, worker: Worker, max_memory: int) -> None:
        self._problem, self._entry, self._turn, self._worker = problem, entry, turn, worker
        self._job, self._tenant = problem.job_for(entry), Tenant(entry.name, max_memory)
        self._folder = tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
        self._outputs = str(Path(self._folder.name, "outputs.pt"))
        self._right: set[TrialKey] = set()  # the trials to which the problem's process has seen a right answer
        self._close: set[int] = set()  # and the seeds on which it has seen allclose

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()
        self._folder.cleanup()

    def _answer(self, query: Query) -> Any:
        topic, arguments = Topic(query.topic), query.arguments
        if topic == Topic.USE:
            return self._turn.switch(*arguments)
        if topic == Topic.POSE_ONE:
            return self._problem.pose_one(self._turn, *arguments)
        if topic == Topic.LADDER:
            return self._problem.ask(self._turn, topic, *arguments)
        answer = self._problem.ask(self._turn, topic, *arguments, self._outputs)
        if topic == Topic.COMPARE and answer.failure is None:
            self._right.add(arguments[0])
        if topic == Topic.ALLCLOSE and answer:
            self._close.add(arguments[1])
        return answer

    def _call(self, kind: type, function: str, *arguments: Any, use: Use = Use.SHARED) -> Any:
        try:
            with self._turn.using(use):
                timeout = self._job.timeout
                reply = self._worker.call(function, self._job, *arguments, timeout=timeout, answer=self._answer)
        except (EnvironmentFailure, UsageError) as error:  # in either process; the judge finds out whose fault it is
            raise Fault(None, Verdict(Status.ENVIRONMENT, str(error))) from None
        if not isinstance(reply, kind):
            raise Fault(None, Verdict(Status.CRASHED, "it wrote to the bench's own pipe"))
        return reply

    def load(self, case: Case) -> None:
        """In a new process."""
        self._worker.stop()
        self._worker.tenant = None
        self._worker.call("start", self._job, case, answer=self._answer)
        self._worker.tenant = self._tenant
        if self._entry.key is None:
            self._entry = self._entry.expanded(self._call(list, "variants", self._entry))[0]
            self._job = self._problem.job_for(self._entry)
        self._call(type(None), "load", case, self._entry)

    def is_allclose(self, case: Case) -> bool:
        shape = self._problem.pose(self._turn, case).shape
        self._call(type(None), "try_allclose", case, self._entry, shape, self._outputs)
        return len(self._close) == ALLCLOSE_TRIALS

    def _on_trials(self, kind: type, function: str, case: Case, *arguments: Any, use: Use = Use.SHARED) -> Any:
        posed = self._problem.pose(self._turn, case)
        self._right -= set(posed.keys)
        reply = self._call(kind, function, case, self._entry, posed, self._outputs, *arguments, use=use)
        claims_a_pass = not isinstance(reply, Verdict) or reply.status == Status.PASS
        if claims_a_pass and set(posed.keys) - set(posed.optional) - self._right:
            if isinstance(reply, Verdict) and reply.message:  # it declined them
                raise Fault(None, Verdict(Status.UNSUPPORTED, reply.message))
            detail = "it reports a pass without having given the right results"
            raise Fault(None, wrong(Check.TAMPERING, str(case.shape), detail))
        return reply

    def validate(self, case: Case, function: str = "validate") -> Verdict:
        """Returns a failure as it does a pass."""
        try:
            verdict: Verdict = self._on_trials(Verdict, function, case)
        except Fault as fault:
            return fault.verdict
        return verdict

    def time(self, case: Case, eager: bool) -> Times | None:
        """None if it cannot be captured in a graph."""
        try:
            with self._problem.lock:  # it checks the timed calls' results, and must not be waiting for the GPU then
                times: Times = self._on_trials(tuple, "time", case, eager, use=Use.ALONE)
        except NeedsEager:
            self.load(case)
            return None
        return times

    def check_for_patches(self) -> None:
        self._call(type(None), "check_for_patches", self._entry, use=Use.NONE)

    def failed_build(self) -> str:
        message: str = self._call(str, "failed_build", use=Use.NONE)
        return message
