"""The steps that one solution goes through, up to the first that it fails."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from workbench.kernels.registry import Entry, has_own_cuda
from workbench.runs.case import Case, Kind
from workbench.scoring.candidate import Candidate
from workbench.scoring.problem import Problem
from workbench.scoring.score import Score, feedback
from workbench.timing.statistics import BAND, Interval, Times, unpaired_ratio
from workbench.validation.verdict import FAULTS, Remark, Status, Verdict
from workbench.workers.alone import as_a_race_check
from workbench.workers.cases import at_other_sizes
from workbench.workers.job import Fault
from workbench.workers.turns import Turn

NewCandidate = Callable[[Problem, Entry, Turn], AbstractContextManager[Candidate]]


def speedup(baselines: Sequence[Times], own: Sequence[Times], cases: int) -> Interval:
    """The geometric mean over this many cases. Those that are not among the times were declined, and count as 1.

    The two were timed in different processes and at different moments, so the interval is widened by the band.
    """

    def by_block(series: Sequence[Times]) -> list[float]:
        return [math.prod(times) ** (1 / cases) for times in zip(*series, strict=True)]

    ratio = unpaired_ratio(by_block(baselines), by_block(own), 0.05)
    return Interval(ratio.mid, ratio.low / BAND, ratio.high * BAND)


def _raise_a_failure(verdict: Verdict) -> Verdict:
    if verdict.status in (*FAULTS, Status.ENVIRONMENT):
        raise Fault(None, verdict)
    return verdict


class Judging:
    def __init__(self, problem: Problem, entry: Entry, turn: Turn, has_gpu: bool, new_candidate: NewCandidate) -> None:
        self._problem, self._entry, self._turn = problem, entry, turn
        self._has_gpu, self._new_candidate = has_gpu, new_candidate
        self._cases = problem.cases(turn)
        self._dtype, self._remarks = self._cases[0].dtype, list[Remark]()

    def _validate(self, candidate: Candidate) -> dict[Case, Verdict]:
        """The cases that it serves. It may decline a dtype, but must take all of the shapes in one."""
        verdicts = {}
        for case in self._cases:
            self._dtype = case.dtype
            verdicts[case] = verdict = _raise_a_failure(candidate.validate(replace(case, kind=Kind.FIXTURES)))
            if verdict.status == Status.PASS:
                self._remarks += verdict.remarks
                own = _raise_a_failure(candidate.validate(case))
                lacking = [Remark.NO_CUSTOM_KERNEL] * own.lacks_a_kernel(verdict.remarks)
                verdicts[case] = replace(own, remarks=(*own.remarks, *lacking))
        declined = {case.dtype: verdict for case, verdict in verdicts.items() if verdict.status != Status.PASS}
        if not (served := {case: verdict for case, verdict in verdicts.items() if case.dtype not in declined}):
            raise Fault(None, next(iter(declined.values())))
        return served

    def _is_cut_down(self, case: Case) -> bool:
        return self._problem.pose(self._turn, case).shape != case.shape

    def _note_remarks(self, served: Mapping[Case, Verdict]) -> None:
        """A solution may leave some cases to PyTorch, but not all of the problem's own."""
        found = [*self._remarks, *(remark for verdict in served.values() for remark in verdict.remarks)]
        self._remarks = [remark for remark in dict.fromkeys(found) if remark != Remark.NO_CUSTOM_KERNEL]
        if all(Remark.NO_CUSTOM_KERNEL in verdict.remarks for verdict in served.values()):
            self._remarks.insert(0, Remark.NO_CUSTOM_KERNEL)
        if any(map(self._is_cut_down, served)):
            self._remarks.append(Remark.CUT_DOWN)

    def _check_for_races(self, cases: Sequence[Case]) -> None:
        with Turn(None) as turn, self._new_candidate(self._problem.emulated(), self._entry, turn) as candidate:
            try:
                candidate.load(cases[0])
            except Fault:
                return  # it cannot be emulated
            for case in cases:
                self._dtype, verdict = case.dtype, candidate.validate(replace(case, kind=Kind.EMULATED))
                if _raise_a_failure(as_a_race_check(verdict)).status != Status.PASS:
                    return

    def _time(self, candidate: Candidate, case: Case, eager: bool) -> tuple[Times, Times, Times | None]:
        """Its own times, the reference's and the compiled one's, all by one method."""
        self._dtype, problem = case.dtype, self._problem
        baseline = problem.baseline(self._turn, case, compiled=False, eager=eager)
        if baseline is None or (own := candidate.time(case, eager)) is None:
            return self._time(candidate, case, eager=True)
        return own, baseline, problem.baseline(self._turn, case, True, eager) if problem.rules.compiled else None

    def _speedups(self, candidate: Candidate, cases: Sequence[Case]) -> tuple[Interval, Interval | None]:
        eager = Remark.DEFAULT_STREAM in self._remarks
        own, baselines, compiled = zip(*(self._time(candidate, case, eager) for case in cases), strict=True)
        count = len(self._cases)
        return speedup(baselines, own, count), speedup(compiled, own, count) if all(compiled) else None

    def _try_other_sizes(self, candidate: Candidate, case: Case) -> None:
        """Last, as a kernel that is meant for one size may wreck its process at another."""
        if self._problem.outline(self._turn).has_fixed_sizes:
            verdict = at_other_sizes(candidate.validate(replace(case, kind=Kind.RESIZED)))
            self._remarks += [Remark.FIXED_SHAPE] * (Remark.FIXED_SHAPE in verdict.remarks)

    def _pass(self, candidate: Candidate) -> Score:
        served = self._validate(candidate)
        self._note_remarks(served)
        cases, over_eager, over_compiled = list(served), None, None
        if self._has_gpu and has_own_cuda(self._entry) and Remark.NO_CUSTOM_KERNEL not in self._remarks:
            self._check_for_races(cases)
        if self._has_gpu:
            candidate.check_for_patches()  # also now, since a capture that fails takes the process with it
            over_eager, over_compiled = self._speedups(candidate, cases)
        for case in () if self._has_gpu else cases:
            self._dtype = case.dtype
            _raise_a_failure(candidate.validate(case, "call_unwatched"))
        candidate.check_for_patches()
        reason = candidate.failed_build() if Remark.NO_CUSTOM_KERNEL in self._remarks else ""
        self._try_other_sizes(candidate, cases[0])
        verdict = Verdict(Status.PASS, reason, remarks=tuple(self._remarks))
        return Score(
            Status.PASS, feedback(verdict, speedup=over_eager), verdict.remarks, None, over_eager, over_compiled
        )

    def _about_sizes(self, fault: Fault) -> str:
        """A solution may serve its problem's own sizes alone, and its author should know if it never saw them."""
        case = self._cases[0]
        if fault.verdict.status in (Status.WRONG, Status.CRASHED, Status.UNSUPPORTED) and self._is_cut_down(case):
            return f"With no GPU it is run on smaller shapes than {case.shape}, and must serve those too."
        return ""

    def run(self) -> Score:
        first, allclose = self._cases[0], False if self._problem.rules.allclose else None
        for kind in (Kind.FIXTURES, Kind.SHAPE):  # a fault of the problem comes before any of a solution
            self._problem.pose(self._turn, replace(first, kind=kind))
        with self._new_candidate(self._problem, self._entry, self._turn) as candidate:
            try:
                candidate.load(first)
                allclose = allclose if allclose is None else candidate.is_allclose(first)
                score = self._pass(candidate)
            except Fault as fault:
                score = Score(fault.verdict.status, feedback(fault.verdict, self._dtype, note=self._about_sizes(fault)))
        return replace(score, allclose=allclose)

    def can_pass(self) -> bool:
        """For the reference in a solution's place: whether it gets through the checks on this machine."""
        with self._new_candidate(self._problem, self._entry, self._turn) as candidate:
            try:
                candidate.load(self._cases[0])
                return bool(self._validate(candidate))
            except Fault as fault:
                return fault.verdict.status != Status.ENVIRONMENT
