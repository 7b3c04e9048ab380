"""The answer of an op that has no proven bounds: with a derived tolerance, the user's own, or else PyTorch's error."""

import functools
import pickle
import random
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from workbench.errors import OpError, is_environmental
from workbench.ops import tolerances
from workbench.ops.answer import Answer, Expected, Scores
from workbench.ops.basis import Method
from workbench.ops.derived import choices, noise
from workbench.ops.derived.replay import replay, widest
from workbench.ops.derived.spread import FIRST_RUNS, MOST_RUNS, SIGMAS, Exact, Spread
from workbench.ops.derived.tape import Tape, Value, record
from workbench.ops.inputs import Inputs
from workbench.ops.shape import Shape
from workbench.ops.tensors import CPU, as_bytes, is_real

if TYPE_CHECKING:
    from workbench.ops.description import Op

DEFAULT_SECONDS = 120.0
_MOST_WORK_ON_CPU = 1 << 20  # elements written in one run: about a hundredth of a second
_MOST_WORK_TO_CHECK = 1 << 28


def _work(tape: Tape) -> int:
    computing = [step for step in tape.steps if step.results and not step.operator.is_view]
    products = sum(noise.count_terms(s) * s.results[0].shape.numel() for s in computing if s.name in noise.PRODUCTS)
    return products // 64 + sum(v.shape.numel() for step in computing for v in (*step.results, *step.operands[:2]))


def record_reference(op: "Op", inputs: Inputs) -> Tape:
    own = inputs.map(torch.clone)
    return record(lambda: op.call_reference(own).values(), list(own.tensors().values()))


def _exact(tape: Tape, inputs: Inputs, device: torch.device) -> Exact:
    scores = [choice.scores for output in tape.outputs if (choice := choices.choice_of(tape, output))]
    wanted, tensors = [*tape.outputs, *scores], list(inputs.tensors().values())
    return Exact(tape, tensors, dict(zip(wanted, replay(tape, tensors, wanted, device), strict=True)), device)


def are_alike(a: Tensor, b: Tensor, relative: float) -> bool:
    """To within this share of their largest finite value."""
    if a.shape != b.shape or not a.numel():
        return a.shape == b.shape
    a, b = (each.to(a.device, torch.complex128 if each.is_complex() else torch.float64) for each in (a, b))
    scale = float(a.abs().nan_to_num(0, 0).max())
    return torch.allclose(a, b, 0, relative * (scale + 1e-3), equal_nan=True)


@functools.lru_cache(maxsize=2)
def _gpu_agrees_with_cpu(op: "Op", shape: Shape, dtype: torch.dtype, device: torch.device) -> bool | None:
    """In FP64, on a small shape. None if the op has none."""
    inputs = op.draw(op.emulated_shape(shape, dtype), dtype, device)
    if _work(tape := record_reference(op, inputs)) > _MOST_WORK_TO_CHECK:
        return None
    here, there = (_exact(tape, inputs, each).values for each in (CPU, device))
    return all(are_alike(here[value], there[value], 1e-9) for value in here if value.is_inexact)


def _choose_device(op: "Op", inputs: Inputs, tape: Tape, notes: list[str]) -> torch.device:
    if inputs.device == CPU or _work(tape) <= _MOST_WORK_ON_CPU:
        return CPU
    agrees = _gpu_agrees_with_cpu(op, inputs.shape, inputs.dtype, inputs.device)
    if agrees is None:
        notes.append("FP64 on the GPU was not checked against the CPU's, as the op has no small shape.")
    return CPU if agrees is False else inputs.device


def _generator_states(device: torch.device) -> list[object]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return [*(state.tolist() for state in states), random.getstate(), pickle.dumps(np.random.get_state())]


def _refuse_randomness() -> OpError:
    return OpError(
        "the reference draws random numbers, so no kernel can be judged against it; "
        "make the noise or the mask an input, or switch dropout off"
    )


def _run_in_own_precision(op: "Op", inputs: Inputs) -> dict[str, Tensor]:
    own = inputs.map(torch.clone)
    outputs = op.call_reference(own)
    for name, tensor in inputs.tensors().items():
        if not torch.equal(as_bytes(tensor), as_bytes(own.values[name])):
            raise OpError(f"the reference writes into its input {name}; have it work on a copy")
    return {name: output.detach() for name, output in outputs.items()}


def _run_unseen(op: "Op", inputs: Inputs, own: Mapping[str, Tensor]) -> tuple[list[Tensor], bool]:
    """The reference called on FP64 inputs, and True; or, if it does not take those, its own result."""
    again = _run_in_own_precision(op, inputs)
    if not all(are_alike(own[name], again[name], 1e-2) for name in own):
        raise _refuse_randomness()
    try:
        wide = op.call_reference(inputs.map(lambda t: t.double() if is_real(t) else t.clone())).values()
        if all(a.shape == b.shape for a, b in zip(wide, own.values(), strict=True)):
            return [output.detach().to(widest(output.dtype)) for output in wide], True
    except Exception as error:
        if is_environmental(error):
            raise
    return [output.to(widest(output.dtype)) for output in own.values()], False


def _around(value: Tensor, dtype: torch.dtype, absolute: Tensor) -> Expected:
    """With the last rounding. The FP64 run has done that of an integer or of fp8 already."""
    if dtype.itemsize == 1 or not (dtype.is_floating_point or dtype.is_complex):
        return Expected(value, 0.0, absolute, dtype)
    relative = torch.finfo(dtype).eps / 2 + SIGMAS * noise.FP32_NOISE
    return Expected(value, relative, absolute + tolerances.underflow(dtype), dtype)


def _by_pytorchs_error(value: Tensor, own: Tensor) -> Expected:
    """Twice its largest. PyTorch may be lucky, so no less than rounding would do to a value of the usual size."""
    wide = value if value.is_complex() else value.double()
    errors = (own.to(wide) - wide).abs().nan_to_num(0, 0).flatten()
    absolute = 2 * torch.cat([errors, errors.new_zeros(1)]).max()
    if is_real(own):
        step = max(noise.FP32_NOISE, torch.finfo(own.dtype).eps / 4)
        absolute = torch.maximum(absolute, SIGMAS * step * wide.nan_to_num(0, 0, 0).square().mean().sqrt())
    return _around(value, own.dtype, absolute)


class _Reference:
    """One set of inputs, and all that has been worked out from them."""

    def __init__(self, op: "Op", inputs: Inputs) -> None:
        self.op, self.inputs, self.notes = op, inputs, list[str]()
        self.own = _run_in_own_precision(op, inputs)
        states = _generator_states(inputs.device)
        self.tape = record_reference(op, inputs)
        if _generator_states(inputs.device) != states:
            raise _refuse_randomness()
        self.exact = None if self.tape.unseen else self._replay()

    def _replay(self) -> Exact | None:
        try:
            return _exact(self.tape, self.inputs, _choose_device(self.op, self.inputs, self.tape, self.notes))
        except RuntimeError as error:
            if is_environmental(error):
                raise
            self.tape.unseen = f"in FP64 it fails: {str(error).splitlines()[0]}"
            return None

    def exact_outputs(self) -> list[Tensor]:
        if self.exact:
            return [self.exact.values[output].to(self.inputs.device) for output in self.tape.outputs]
        outputs, is_fp64 = _run_unseen(self.op, self.inputs, self.own)
        if not is_fp64:
            self.notes.append("The reference does not run in FP64, so its own result is taken as the exact one.")
        return outputs

    def answer(self, expected: list[Expected], method: Method) -> Answer:
        timed = self.op.count_timed(self.inputs) or len(expected)
        named = {}
        for index, (name, each, output) in enumerate(zip(self.own, expected, self.tape.outputs, strict=True)):
            is_view = output.memory in self.tape.inputs
            unordered = choices.unordered_dim(self.tape, output)
            named[name] = replace(each, is_view=is_view, is_untimed=index >= timed, unordered_dim=unordered)
        on_gpu = (self.exact.device if self.exact else self.inputs.device) != CPU
        takes_nan = not self.tape.unseen and choices.takes_nan(self.tape)
        return Answer(named, method, on_gpu, self.notes, tuple(self.own.values()), takes_nan)

    def with_bounds(self, bounds: Mapping[Value, Tensor]) -> list[Expected]:
        """`bounds` is a spread's: one for each output, and for the scores behind each index."""
        assert self.exact is not None
        values, device = self.exact.values, self.inputs.device

        def expect(value: Value) -> Expected:
            return _around(values[value].to(device), value.dtype, bounds[value].to(device))

        expected = []
        for output in self.tape.outputs:
            scores = None
            if choice := choices.choice_of(self.tape, output):
                scores = _scores(expect(choice.scores), choice.dim, output.shape.numel())
            expected.append(replace(expect(output), scores=scores))
        return expected

    def fallback(self, reason: str) -> Answer:
        self.notes.append(f"The tolerance is twice PyTorch's own largest error, as {reason}.")
        pairs = zip(self.exact_outputs(), self.own.values(), strict=True)
        return self.answer([_by_pytorchs_error(value, own) for value, own in pairs], Method.FALLBACK)

    def given(self, relative: float, absolute: float) -> Answer:
        """Integers, indices and fp8 keep their derived bounds: no rtol or atol says when a rounding may flip."""
        values = self.exact_outputs()
        zero = torch.zeros((), dtype=torch.float64, device=self.inputs.device)
        expected = [_around(value, own.dtype, zero) for value, own in zip(values, self.own.values(), strict=True)]
        if self.exact and not all(map(is_real, self.own.values())):
            spread = Spread(self.exact)
            while spread.grow():
                pass
            expected = self.with_bounds(spread.bounds)
        for index, own in enumerate(self.own.values()):
            if is_real(own) or own.is_complex():
                expected[index] = Expected(values[index], relative, zero + absolute, own.dtype)
        return self.answer(expected, Method.GIVEN)


def _scores(scores: Expected, dim: int | None, count: int) -> Scores:
    if dim is None or scores.value.dim() == 0:
        scores, dim = replace(scores, value=scores.value.flatten(), absolute=scores.absolute.flatten()), 0
    shape = list(scores.value.shape)
    shape[dim] = count * shape[dim] // scores.value.numel()
    return Scores(scores, dim, tuple(shape))


class _Derived(Answer):
    """A few shaken runs can acquit a result, and only many can accuse it. So more are drawn on demand."""

    def __init__(self, reference: _Reference, tf32: Collection[str] = ()) -> None:
        assert reference.exact is not None
        super().__init__({})
        self._reference, self._spread = reference, Spread(reference.exact, tf32)
        self._looser: dict[frozenset[str], _Derived] = {}

    def widen(self, seconds: float = float("inf")) -> bool:
        if not self._spread.grow(seconds):
            return False
        answer = self._reference.answer(self._reference.with_bounds(self._spread.bounds), Method.DERIVED)
        vars(self).update(vars(answer))
        return True

    def under_tf32(self, allowed: bool) -> Answer | None:
        steps = self._reference.tape.steps
        products = noise.PRODUCTS & {s.name for s in steps if s.results and s.results[0].dtype == torch.float32}
        permitted = products if self._reference.op.options.get("allow_tf32") else products & noise.TF32_BY_DEFAULT
        names = permitted if allowed else products
        if not names or (not allowed and names == permitted):
            return None
        if names not in self._looser:
            self._looser[names] = _Derived(self._reference, names)
            self._looser[names].widen()
        return self._looser[names]

    def admitting_pytorch(self) -> Answer:
        self._reference.exact = None  # the tape may have missed a part, such as an extension's work
        return self._reference.fallback("its result is outside the derived one")


def derive_answer(op: "Op", inputs: Inputs, seconds: float) -> Answer:
    reference = _Reference(op, inputs)
    if inputs.dtype in op.tolerance:
        return reference.given(*op.tolerance[inputs.dtype])
    if reference.exact is None:
        return reference.fallback(f"the bench cannot see inside the reference ({reference.tape.unseen})")
    answer = _Derived(reference)
    if not answer.widen(seconds * FIRST_RUNS / MOST_RUNS):
        return reference.fallback(f"deriving one would take over {seconds:g} s")
    return answer


def exact_outputs(op: "Op", inputs: Inputs) -> list[Tensor]:
    return _Reference(op, inputs).exact_outputs()
