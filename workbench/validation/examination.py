"""One kernel's calls on one case: each in guarded memory, and then the calls that a shortcut cannot get through."""

import gc
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from workbench.emulating.reads import watching_reads
from workbench.errors import declines, is_cuda_error, is_environmental
from workbench.kernels.autotuning import PASSED_OVER, configuration
from workbench.kernels.kernel import Kernel, Misbehaviour
from workbench.ops.description import Op
from workbench.ops.inputs import Inputs
from workbench.ops.tensors import as_tuple, count_bytes, spoil
from workbench.torch_internals import delay_stream
from workbench.validation.bias import find_biases
from workbench.validation.comparison import Comparison, compare, same_bits
from workbench.validation.guards import GuardedAllocations, InputBuffers, layout_of
from workbench.validation.provenance import Author, find_author
from workbench.validation.trial import Trial
from workbench.validation.verdict import Check, Failure

_DELAY_CYCLES = 10_000_000  # about 5 ms: far longer than a launch takes
_MOST_HELD, _MOST_HELD_BYTES = 300, 1 << 28  # results, in search of a pool that comes round again
_BIAS_DRAWS = 3  # further ones, on all of which a bias must show as well


@dataclass(frozen=True)
class Attempt:
    comparison: Comparison
    outputs: tuple[Any, ...] = ()  # copies, if it passed
    operators: tuple[str, ...] = ()
    untimed: tuple[Any, ...] = ()


@dataclass(frozen=True)
class _Called:
    outputs: tuple[Any, ...]
    copies: tuple[Any, ...]  # taken on the caller's stream
    untimed: tuple[Any, ...]  # copies too
    allocations: GuardedAllocations


def _copies(outputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(output.detach().clone() if type(output) is Tensor else output for output in outputs)


def _during(failure: Failure | None, check: Check, circumstance: str) -> Failure | None:
    return failure and failure.during(check, circumstance)


class Examination:
    def __init__(self, kernel: Kernel, op: Op, before_call: Callable[[str], None]) -> None:
        self._kernel, self._op, self._before_call = kernel, op, before_call
        self._buffers: dict[tuple[object, ...], InputBuffers] = {}
        self._earlier: list[Tensor] = []
        self.has_read_astray = False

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
        reads = watching_reads(buffers.bands() if self._kernel.is_users else [])
        with self._kernel.setting(), GuardedAllocations(device, settle) as allocations, reads as strays:
            call = self._op.bind(function, inputs, untimed)
            if after_nan:  # between binding and calling, as binding may run another kernel
                self._op.bind(function, inputs.scaled(torch.nan))()
                self._before_call(trial.name)
            outputs = as_tuple(call())
        self.has_read_astray |= bool(strays)
        if settle:
            torch.cuda.synchronize()
        called = _Called(outputs, _copies(outputs), _copies(untimed), allocations)
        if on_gpu:
            torch.cuda.synchronize()
        return called

    def run(self, trial: Trial, delayed: bool = False, after_nan: bool = False) -> Attempt:
        def failed(check: Check, detail: str) -> Attempt:
            return Attempt(Comparison(failure=Failure(check, trial.name, detail)))

        try:
            called = self._call(trial, delayed, after_nan)
        except Misbehaviour as error:
            return failed(error.check, error.detail)
        buffers, declared = self._buffers[layout_of(trial.inputs)], self._kernel.conventions
        if damage := buffers.damage(trial.inputs, declared.mutates):
            return failed(*damage)
        if overrun := called.allocations.overrun():
            return failed(Check.GUARD, overrun)
        comparison = compare(called.copies, trial, called.untimed, declared.frozen)
        if comparison.failure and comparison.failure.check == Check.OUTPUT:
            return Attempt(comparison)
        fresh = [each for each in trial.own_memory(called.outputs) if not (declared.mutates and buffers.holds(each))]
        if any(map(buffers.holds, fresh)):
            return failed(Check.INPUT, "it returned an input's memory; if that is meant, say so with --mutates")
        if {output.data_ptr() for output in fresh} & {output.data_ptr() for output in self._earlier}:
            return failed(Check.STATE, "it returned the memory of its previous result, which the caller still held")
        # Whoever gets this memory next, the kernel's own cache included, must not find an answer in it.
        self._earlier = [spoil(output) for output in {output.data_ptr(): output for output in fresh}.values()]
        copies = () if comparison.failure else called.copies
        return Attempt(comparison, copies, tuple(called.allocations.operators), called.untimed)

    def _operators_on_new_values(self, trial: Trial) -> tuple[str, ...]:
        """A first call may differ from a second because it compiled or tuned. This one has no such excuse."""
        return tuple(self._call(replace(trial, inputs=trial.inputs.scaled(0.75))).allocations.operators)

    def repeat(self, trial: Trial, first: Attempt) -> tuple[Failure | None, bool]:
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

        The delay queues both calls at once, so that another process seldom gets the GPU between them.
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

    def _plain_caller(self, trial: Trial) -> Callable[[Inputs], tuple[Any, ...]]:
        """Calls the kernel with no guards, and runs nothing else: getting its function may run the reference."""
        self._before_call(trial.name)
        with self._kernel.setting():
            function = self._kernel.function_for(self._op, trial.inputs)

        def call(inputs: Inputs) -> tuple[Any, ...]:
            self._before_call(trial.name)
            untimed: list[Any] = []
            with self._kernel.setting():
                return *as_tuple(self._op.bind(function, inputs, untimed)()), *untimed

        return call

    def find_reuse(self, trial: Trial) -> Failure | None:
        """A kernel that keeps hold of a result's memory may mean to use it again, however many calls later."""
        plain_call = self._plain_caller(trial)

        def call() -> list[Tensor]:
            return trial.own_memory(plain_call(trial.inputs.map(torch.clone)))

        storages = [weakref.ref(output.untyped_storage()) for output in call()]
        for generation in range(4):
            if all(storage() is None for storage in storages):
                return None
            gc.collect(min(generation, 2))  # Triton's interpreter leaves its arguments in cycles
        held: dict[int, tuple[int, Tensor]] = {}
        for number in range(_MOST_HELD):
            for address, output in {output.data_ptr(): output for output in call()}.items():
                if address in held:
                    later = f"{number - held[address][0]} calls later"
                    return Failure(
                        Check.STATE, trial.name, f"it overwrites a result that the caller still holds, {later}"
                    )
                held[address] = number, output
            if count_bytes(output for _, output in held.values()) > _MOST_HELD_BYTES:
                break
        return None

    def find_bias(self, trial: Trial, first: Attempt) -> Failure | None:
        found = find_biases([*first.outputs, *first.untimed], trial)
        for seed in range(1, 1 + _BIAS_DRAWS):
            if not (found and trial.redraw and (other := trial.redraw(seed))):
                return None
            if (outcome := self.run(other)).comparison.failure:
                return outcome.comparison.failure
            again = find_biases([*outcome.outputs, *outcome.untimed], other)
            found = {key: detail for key, detail in found.items() if key in again}
        return next((Failure(Check.BIAS, trial.name, detail) for detail in found.values()), None)

    def find_bad_configuration(self, trial: Trial, count: int) -> Failure | None:
        for index in range(count):
            with configuration(index) as tuning:
                try:
                    failure = self.run(trial).comparison.failure
                except PASSED_OVER:
                    continue
            if failure:
                return _during(failure, failure.check, f"if the autotuner picks {' and '.join(tuning.taken)}")
        return None

    def author(self, trial: Trial) -> Author:
        try:
            return find_author(self._plain_caller(trial), trial.inputs)
        except Exception as error:  # as from an assertion on the values that were disturbed
            if is_environmental(error) or is_cuda_error(str(error)):
                raise
            return Author.KERNEL

    def is_batch_invariant(self, trial: Trial, whole: Attempt) -> bool | None:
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
        given = [pair for pair in zip(whole.outputs, part, strict=True) if pair[0] is not None]
        pairs = [(rows, alone) for rows, alone in given if rows.shape != alone.shape]
        return all(same_bits(rows[-len(alone) :], alone) for rows, alone in pairs)
