"""From an op's fixtures to trials, and what their verdicts will rest on."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial

import torch
import xxhash

from workbench.errors import is_environmental
from workbench.ops.answer import Answer, Expected
from workbench.ops.basis import Basis, Method
from workbench.ops.derived.answers import DEFAULT_SECONDS
from workbench.ops.description import Op
from workbench.ops.inputs import Fixture, Inputs
from workbench.ops.tensors import as_bytes
from workbench.validation.comparison import compare
from workbench.validation.trial import Context, Trial
from workbench.validation.verdict import Check

_SAMPLE = 1 << 14  # elements from which a median is taken


def _checksum(inputs: Inputs) -> str:
    digest = xxhash.xxh3_128()
    for value in inputs.values.values():
        if isinstance(value, torch.Tensor):
            for chunk in as_bytes(value).split(1 << 22):
                digest.update(chunk.cpu().numpy().data)
        else:
            digest.update(repr(value).encode())
    return digest.hexdigest()


def _pytorch_passes(trial: Trial) -> bool:
    own = list(zip(trial.answer.pytorch, trial.expected.values(), strict=False))
    timed, untimed = ([got for got, expected in own if expected.is_untimed == each] for each in (False, True))
    return not own or compare(timed, trial, untimed).failure is None


def prepare(
    op: Op, fixture: Fixture, seconds: float = DEFAULT_SECONDS, reference_work: Context = nullcontext
) -> Trial | None:
    """None for a variation that is outside the op's domain, as PyTorch itself fails on it."""
    with reference_work():
        try:
            answer = op.answer(fixture.inputs, seconds)
        except Exception as error:
            if fixture.is_variation and not is_environmental(error):
                return None
            raise
    check = Check.STATE if fixture.probes_state else Check.VALUES
    trial = Trial(fixture.name, fixture.inputs, answer, _checksum(fixture.inputs), check, reference_work)
    trial = replace(
        trial,
        gradients=dict(zip(answer.expected, op.differentiated(fixture.inputs), strict=False)),
        alternatives={flag: cache(partial(other.answer, fixture.inputs)) for flag, other in op.alternatives().items()},
        admitted=tuple(f"--{name.replace('_', '-')}" for name, value in op.options.items() if value is True),
    )
    if redraw := fixture.redraw:

        def again(seed: int) -> Trial | None:
            with reference_work():
                return prepare(op, replace(fixture, inputs=redraw(seed)), seconds, reference_work)

        trial = replace(trial, redraw=cache(again))
    if _pytorch_passes(trial):
        return trial
    with reference_work():
        return None if fixture.is_variation else replace(trial, answer=answer.admitting_pytorch())


def make_trials(
    op: Op, fixtures: Iterable[Fixture], seconds: float = DEFAULT_SECONDS, reference_work: Context = nullcontext
) -> list[Trial]:
    return [trial for fixture in fixtures if (trial := prepare(op, fixture, seconds, reference_work))]


def _median_bound(expected: Expected) -> float:
    """As a share of the mean magnitude."""
    shape, count = expected.value.shape, expected.value.numel()
    picks = torch.arange(0, count, max(1, count // _SAMPLE) | 1, device=expected.value.device)
    value, absolute = (each.expand(shape).take(picks) for each in (expected.value, expected.absolute))
    size = (value if value.is_complex() else value.double()).abs().nan_to_num(0, 0)
    return float(((absolute + expected.relative * size).median() / size.mean()).nan_to_num(0, 0))


def _bounds(answer: Answer) -> dict[str, float]:
    judged = {name: each.scores.expected if each.scores else each for name, each in answer.expected.items()}
    return {name: float(f"{_median_bound(each):.2g}") for name, each in judged.items() if each.value.numel()}


def basis_of(trials: Sequence[Trial], notes: Sequence[str] = ()) -> Basis:
    """The figures are those of the last trial that is not a probe: the op's inputs as it gives them."""
    plain = [trial.answer for trial in trials if trial.check == Check.VALUES][-1:]
    own_notes = [note for trial in trials for note in trial.answer.notes]
    if not plain:
        return Basis(notes=tuple(notes))
    bounds = {} if plain[0].method == Method.PROVEN else _bounds(plain[0])
    on_gpu = any(trial.answer.fp64_on_gpu for trial in trials)
    return Basis(plain[0].method, on_gpu, bounds, tuple(dict.fromkeys([*notes, *own_notes])))
