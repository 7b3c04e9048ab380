"""The one validator: calls a kernel on each trial of a case, and looks at everything it left behind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import xxhash
from torch import Tensor

from workbench.errors import declines
from workbench.kernels.kernel import Kernel, Misbehaviour
from workbench.ops.op import Op, as_tuple
from workbench.ops.shapes import FIXTURE_ROWS
from workbench.validation.comparison import Comparison, compare, same_bits
from workbench.validation.guards import GuardedAllocations, InputBuffers, guard_allocations
from workbench.validation.reference import Trial
from workbench.validation.verdict import Failure, Verdict

_DELAY_CYCLES = 10_000_000  # about 5 ms: far longer than a launch takes


@dataclass(frozen=True)
class _Outcome:
    comparison: Comparison
    outputs: tuple[Tensor, ...] = ()  # copies, if it passed
    operators: tuple[str, ...] = ()


class _Examination:
    """One kernel's calls on one case."""

    def __init__(self, kernel: Kernel, op: Op, before_call: Callable[[str], None]) -> None:
        self.function, self.op, self.before_call = kernel.function(op.entry_point), op, before_call
        self.setting, self.interleaved = kernel.setting, kernel.interleaved
        self.buffers: dict[torch.Size, InputBuffers] = {}
        self.earlier: tuple[Tensor, ...] = ()

    def _call(
        self, trial: Trial, delayed: bool = False, after_nan: bool = False
    ) -> tuple[tuple[Any, ...], tuple[Any, ...], GuardedAllocations]:
        """Returns the outputs, and copies of them taken on the caller's stream."""
        x = trial.inputs.x
        buffers = self.buffers[x.shape] = self.buffers.get(x.shape) or InputBuffers(trial.inputs)
        settle = x.is_cuda and not delayed
        if delayed:
            # The inputs arrive late on the current stream. Work on any other stream finds NaN.
            buffers.poison()
            torch.cuda.synchronize()
            torch.cuda._sleep(_DELAY_CYCLES)
        inputs = buffers.load(trial.inputs)
        self.before_call(trial.name)
        if settle:
            torch.cuda.synchronize()
        with self.setting(), guard_allocations(x.device, settle) as allocations:
            call = self.op.bind(self.function, inputs)
            if after_nan:  # between binding and calling, as binding may run another kernel
                self.op.bind(self.function, inputs.map_rows(lambda rows: rows * torch.nan))()
                self.before_call(trial.name)
            outputs = as_tuple(call())
        if settle:
            torch.cuda.synchronize()
        copies = tuple(output.detach().clone() if type(output) is Tensor else output for output in outputs)
        if x.is_cuda:
            torch.cuda.synchronize()
        return outputs, copies, allocations

    def run(self, trial: Trial, delayed: bool = False, after_nan: bool = False) -> _Outcome:
        def failed(check: str, detail: str) -> _Outcome:
            return _Outcome(Comparison(failure=Failure(check, trial.name, detail)))

        try:
            outputs, copies, allocations = self._call(trial, delayed, after_nan)
        except Misbehaviour as error:
            return failed(*str(error).split(": ", 1))
        if damage := self.buffers[trial.inputs.x.shape].damage(trial.inputs):
            return failed(*damage)
        if overrun := allocations.overrun():
            return failed("guard", overrun)
        comparison = compare(copies, trial)
        if comparison.failure and comparison.failure.check == "output":
            return _Outcome(comparison)
        if {output.data_ptr() for output in outputs} & {output.data_ptr() for output in self.earlier}:
            return failed("state", "it returned the memory of its previous result, which the caller still held")
        # Whoever gets this memory next, the kernel's own cache included, must not find an answer in it.
        self.earlier = tuple(output.data.fill_(torch.nan) for output in outputs)
        return _Outcome(comparison, () if comparison.failure else copies, tuple(allocations.operators))

    def _operators_on_new_values(self, trial: Trial) -> tuple[str, ...]:
        """A first call may differ from a second because it compiled or tuned. This one has no such excuse."""
        return tuple(self._call(replace(trial, inputs=trial.inputs.map_rows(lambda t: -0.5 * t)))[2].operators)

    def repeat(self, trial: Trial, first: _Outcome) -> tuple[Failure | None, bool]:
        """Calls again with the inputs just used. Returns any failure, and whether the bits were the same."""
        again = self.run(trial)
        if failure := again.comparison.failure:
            return replace(failure, check="state", detail=f"on a second call: {failure.detail}"), False
        if again.operators != first.operators and again.operators != self._operators_on_new_values(trial):
            return Failure("state", trial.name, "it does other work on inputs that it has seen before"), False
        if trial.inputs.x.is_cuda and (failure := self.run(trial, delayed=True).comparison.failure):
            return replace(failure, check="stream", detail=f"when the stream is busy: {failure.detail}"), False
        return None, all(map(same_bits, first.outputs, again.outputs))

    def find_leftovers(self, trial: Trial) -> Failure | None:
        """Shared or scratch memory that is never cleared often holds zeros by luck. A call on NaN ends that luck.

        The delay queues both calls at once, so that no other process gets the GPU between them.
        """
        failure = self.run(trial, delayed=trial.inputs.x.is_cuda, after_nan=True).comparison.failure
        return failure and replace(failure, check="state", detail=f"right after a call on NaN: {failure.detail}")

    def find_races(self, trial: Trial) -> Failure | None:
        """Threads that run one after another get `total += mine` right, where a GPU's would lose terms."""
        if self.interleaved is None:
            return None
        with self.interleaved():
            failure = self.run(trial).comparison.failure
        when = "when threads take turns at shared memory, as if an atomicAdd or a barrier were missing"
        return failure and replace(failure, check="race", detail=f"{when}: {failure.detail}")

    def is_batch_invariant(self, trial: Trial, whole: _Outcome) -> bool | None:
        """Whether the last rows have the same bits when they are all there is."""
        last_rows = replace(trial, inputs=trial.inputs.map_rows(lambda tensor: tensor[-FIXTURE_ROWS:]))
        try:
            _, part, _ = self._call(last_rows)
        except Exception as error:
            if declines(error):
                return None
            raise
        pairs = zip(whole.outputs, part, strict=True)
        return all(same_bits(rows[-FIXTURE_ROWS:], alone) for rows, alone in pairs if rows.dim() == 2)


def _is_small(x: Tensor) -> bool:
    """In a larger call on a GPU, later blocks find what earlier ones left anyway. Emulated, each row is slow."""
    return x.numel() <= 1 << 22 if x.is_cuda else len(x) <= FIXTURE_ROWS


def validate(
    kernel: Kernel, op: Op, trials: Sequence[Trial], before_call: Callable[[str], None] = lambda _: None
) -> Verdict:
    """Raises whatever the kernel raises, unless that only declines a trial."""
    exam = _Examination(kernel, op, before_call)
    comparisons, ran, declined = [], [], []
    failures: list[Failure] = []
    declined_shapes = set()
    for trial in trials:
        try:
            for schedule in kernel.schedules:
                with schedule():
                    outcome = exam.run(trial)
                comparisons.append(outcome.comparison)
                if failure := outcome.comparison.failure:
                    # A trial that probes for state says nothing new about a kernel that is already wrong.
                    failures += [] if failures and trial.check == "state" else [failure]
                    break
        except Exception as error:
            if not declines(error):
                raise
            declined.append(str(error) or type(error).__name__)
            declined_shapes.add(trial.inputs.x.shape)
            continue
        ran.append(trial)
        last_outcome = outcome
    if not ran:
        return Verdict("unsupported", declined[0])
    if not failures and declined_shapes & {trial.inputs.x.shape for trial in ran}:
        return Verdict("unsupported", f"it takes a shape with some values and not with others: {declined[0]}")

    repeatable = batch_invariant = None
    if not failures:
        last = ran[-1]
        failure, repeatable = exam.repeat(last, last_outcome)
        if not failure and (small := [trial for trial in ran if trial.check == "values" and _is_small(trial.inputs.x)]):
            failure = exam.find_leftovers(small[-1]) or exam.find_races(small[-1])
        if failure:
            failures.append(failure)
        elif last.inputs.x.dim() == 2 and len(last.inputs.x) > FIXTURE_ROWS:
            batch_invariant = exam.is_batch_invariant(last, last_outcome)
    measured = [each for each in comparisons if each.max_error or not each.failure]
    return Verdict(
        "wrong" if failures else "pass",
        f"it declined {len(declined)} of {len(trials)} fixtures: {declined[0]}" if declined else "",
        tuple(failures),
        fixtures=len(ran),
        max_error=max((each.max_error for each in measured), default=None),
        tolerance_used=max((each.tolerance_used for each in measured), default=None),
        repeatable=repeatable,
        batch_invariant=batch_invariant,
        inputs=xxhash.xxh3_128_hexdigest("".join(trial.checksum for trial in ran).encode()),
    )
