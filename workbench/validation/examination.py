"""One kernel's calls on one case: each in guarded memory, and then the calls that a shortcut cannot get through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from workbench.errors import declines
from workbench.kernels.kernel import Kernel, Misbehaviour
from workbench.ops.description import Op
from workbench.ops.tensors import as_tuple, spoil
from workbench.torch_internals import delay_stream
from workbench.validation.comparison import Comparison, compare, same_bits
from workbench.validation.guards import GuardedAllocations, InputBuffers, layout_of
from workbench.validation.trial import Trial
from workbench.validation.verdict import Check, Failure

_DELAY_CYCLES = 10_000_000  # about 5 ms: far longer than a launch takes


@dataclass(frozen=True)
class Outcome:
    comparison: Comparison
    outputs: tuple[Any, ...] = ()  # copies, if it passed
    operators: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Called:
    outputs: tuple[Any, ...]
    copies: tuple[Any, ...]  # taken on the caller's stream
    untimed: tuple[Any, ...]  # copies too
    allocations: GuardedAllocations


def _copies(outputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(output.detach().clone() if type(output) is Tensor else output for output in outputs)


def _during(failure: Failure | None, check: Check, circumstance: str) -> Failure | None:
    return failure and replace(failure, check=check, detail=f"{circumstance}: {failure.detail}")


class Examination:
    def __init__(self, kernel: Kernel, op: Op, before_call: Callable[[str], None]) -> None:
        self._kernel, self._op, self._before_call = kernel, op, before_call
        self._buffers: dict[tuple[object, ...], InputBuffers] = {}
        self._earlier: list[Tensor] = []

    def _call(self, trial: Trial, delayed: bool = False, after_nan: bool = False) -> _Called:
        self._before_call(trial.name)
        function, device = self._kernel.function_for(self._op, trial.inputs), trial.inputs.device
        layout, on_gpu = layout_of(trial.inputs), device.type == "cuda"
        buffers = self._buffers[layout] = self._buffers.get(layout) or InputBuffers(trial.inputs)
        settle, untimed = on_gpu and not delayed, list[Any]()
        if delayed:
            # The inputs arrive late on the current stream. Work on any other stream finds NaN.
            buffers.poison()
            torch.cuda.synchronize()
            delay_stream(_DELAY_CYCLES)
        inputs = buffers.load(trial.inputs)
        if settle:
            torch.cuda.synchronize()
        with self._kernel.setting(), GuardedAllocations(device, settle) as allocations:
            call = self._op.bind(function, inputs, untimed)
            if after_nan:  # between binding and calling, as binding may run another kernel
                self._op.bind(function, inputs.scaled(torch.nan))()
                self._before_call(trial.name)
            outputs = as_tuple(call())
        if settle:
            torch.cuda.synchronize()
        called = _Called(outputs, _copies(outputs), _copies(untimed), allocations)
        if on_gpu:
            torch.cuda.synchronize()
        return called

    def run(self, trial: Trial, delayed: bool = False, after_nan: bool = False) -> Outcome:
        def failed(check: Check, detail: str) -> Outcome:
            return Outcome(Comparison(failure=Failure(check, trial.name, detail)))

        try:
            called = self._call(trial, delayed, after_nan)
        except Misbehaviour as error:
            return failed(error.check, error.detail)
        if damage := self._buffers[layout_of(trial.inputs)].damage(trial.inputs):
            return failed(*damage)
        if overrun := called.allocations.overrun():
            return failed(Check.GUARD, overrun)
        comparison = compare(called.copies, trial, called.untimed)
        if comparison.failure and comparison.failure.check == Check.OUTPUT:
            return Outcome(comparison)
        fresh = trial.own_memory(called.outputs)
        if {output.data_ptr() for output in fresh} & {output.data_ptr() for output in self._earlier}:
            return failed(Check.STATE, "it returned the memory of its previous result, which the caller still held")
        # Whoever gets this memory next, the kernel's own cache included, must not find an answer in it.
        self._earlier = [spoil(output) for output in {output.data_ptr(): output for output in fresh}.values()]
        return Outcome(comparison, () if comparison.failure else called.copies, tuple(called.allocations.operators))

    def _operators_on_new_values(self, trial: Trial) -> tuple[str, ...]:
        """A first call may differ from a second because it compiled or tuned. This one has no such excuse."""
        return tuple(self._call(replace(trial, inputs=trial.inputs.scaled(0.75))).allocations.operators)

    def repeat(self, trial: Trial, first: Outcome) -> tuple[Failure | None, bool]:
        """Calls again with the inputs just used. Returns any failure, and whether the bits were the same."""
        again = self.run(trial)
        if failure := _during(again.comparison.failure, Check.STATE, "on a second call"):
            return failure, False
        if again.operators != first.operators and again.operators != self._operators_on_new_values(trial):
            return Failure(Check.STATE, trial.name, "it does other work on inputs that it has seen before"), False
        if trial.inputs.device.type == "cuda":
            delayed = self.run(trial, delayed=True)
            if failure := _during(delayed.comparison.failure, Check.STREAM, "when the stream is busy"):
                return failure, False
        pairs = zip(first.outputs, again.outputs, strict=True)
        return None, all(same_bits(a, b) for a, b in pairs if a is not None and b is not None)

    def find_leftovers(self, trial: Trial) -> Failure | None:
        """Shared or scratch memory that is never cleared often holds zeros by luck. A call on NaN ends that luck.

        The delay queues both calls at once, so that no other process gets the GPU between them.
        """
        if not trial.answer.takes_nan:
            return None
        outcome = self.run(trial, delayed=trial.inputs.device.type == "cuda", after_nan=True)
        return _during(outcome.comparison.failure, Check.STATE, "right after a call on NaN")

    def find_races(self, trial: Trial) -> Failure | None:
        """Threads that run one after another get `total += mine` right, where a GPU's would lose terms."""
        if self._kernel.interleaved is None:
            return None
        with self._kernel.interleaved():
            outcome = self.run(trial)
        when = "when threads take turns at shared memory, as if an atomicAdd or a barrier were missing"
        return _during(outcome.comparison.failure, Check.RACE, when)

    def is_batch_invariant(self, trial: Trial, whole: Outcome) -> bool | None:
        """Whether the last rows have the same bits when they are all there is."""
        if (last_rows := self._op.last_rows(trial.inputs)) is None:
            return None
        try:
            part = self._call(replace(trial, inputs=last_rows)).copies
        except Exception as error:
            if declines(error):
                return None
            raise
        # An output that has the same shape for both is a sum over the rows.
        pairs = [(rows, alone) for rows, alone in zip(whole.outputs, part, strict=True) if rows.shape != alone.shape]
        return all(same_bits(rows[-len(alone) :], alone) for rows, alone in pairs)
