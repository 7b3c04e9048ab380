"""Compares every element of an output with its reference, and says where they differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from workbench.ops.op import Expected
from workbench.validation.reference import Trial
from workbench.validation.verdict import Failure

CHUNK_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Comparison:
    max_error: float = 0.0
    tolerance_used: float = 0.0
    failure: Failure | None = None


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous().view(-1).view(torch.uint8)


def same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(as_bytes(a), as_bytes(b))


def _errors(got: Tensor, expected: Expected) -> Iterator[tuple[Tensor, Tensor]]:
    """For each chunk of rows: the errors, and their multiples of the tolerance. A stray NaN is infinitely far."""
    value = expected.value.reshape(got.shape)
    absolute, step = expected.absolute.expand_as(value), max(1, CHUNK_ELEMENTS // got.shape[1])
    for mine, exact, slack in zip(got.split(step), value.split(step), absolute.split(step), strict=True):
        error = (mine - exact).abs_()
        used = error / torch.add(slack, exact.abs(), alpha=expected.relative)
        # Arithmetic says nothing of 0 / 0, of NaN, or of a value too large for the dtype. Those must match.
        matches = (mine == exact.to(mine.dtype)) | (mine.isnan() & exact.isnan())
        used.nan_to_num_(torch.inf, torch.inf)
        yield error, used.masked_fill_(matches & used.isinf(), 0.0)


def _span(indices: Tensor, noun: str) -> str:
    first, last = int(indices[0]), int(indices[-1])
    if len(indices) == 1:
        return f"{noun} {first}"
    return f"{noun}s {first} to {last}" + ("" if len(indices) == last - first + 1 else f" ({len(indices)} of them)")


def _describe(name: str, got: Tensor, expected: Expected, trial: Trial) -> Failure:
    used = torch.cat([used.float() for _, used in _errors(got, expected)])
    bad = used > 1
    row, column = divmod(int(used.argmax()), got.shape[1])
    mine, exact = float(got[row, column]), float(expected.value.reshape(got.shape)[row, column])
    place, index = _span(bad.any(0).nonzero(), "column"), f"{column}"
    if expected.value.dim() == 2:
        place, index = f"{_span(bad.any(1).nonzero(), 'row')}, {place}", f"{row}, {column}"
    miss = f", {float(used[row, column]):.3g} times the tolerance" if used[row, column].isfinite() else ""
    detail = (
        f"{name}[{index}] is {mine:.9g} but should be {exact:.9g}{miss}; "
        f"{int(bad.sum())} of {bad.numel()} elements are wrong, in {place}"
    )
    if not bool((got.isnan() | ~bad).all()):
        return Failure(trial.check, trial.name, detail)
    hint = "all are NaN, as from unwritten memory, a read out of bounds, a missing barrier or 0 / 0"
    return Failure("poison", trial.name, f"{detail}; {hint}")


def _misfit(outputs: Sequence[Any], trial: Trial) -> str | None:
    x = trial.inputs.x
    if len(outputs) != len(trial.expected):
        return f"it returned {len(outputs)} values, where the op has {', '.join(trial.expected)}"
    for got, (name, expected) in zip(outputs, trial.expected.items(), strict=True):
        shape = x.shape if expected.value.dim() == 2 else x.shape[-1:]
        if not isinstance(got, Tensor) or type(got) is not Tensor:
            return f"{name} is a {type(got).__name__}, not a plain tensor"
        if (got.shape, got.dtype, got.device) != (shape, x.dtype, x.device):
            return (
                f"{name} is {tuple(got.shape)} {got.dtype} on {got.device}, "
                f"but should be {tuple(shape)} {x.dtype} on {x.device}"
            )
    return None


def compare(outputs: Sequence[Any], trial: Trial) -> Comparison:
    if misfit := _misfit(outputs, trial):
        return Comparison(failure=Failure("output", trial.name, misfit))
    max_error, tolerance_used, failure = 0.0, 0.0, None
    for output, (name, expected) in zip(outputs, trial.expected.items(), strict=True):
        got = output.detach().reshape(-1, output.shape[-1])
        peaks = [
            torch.stack([used.max(), error.nan_to_num_(0, 0).max(), used.nan_to_num_(0, 0).max()])
            for error, used in _errors(got, expected)
        ]
        worst, error, used = torch.stack(peaks).amax(0).tolist()
        max_error, tolerance_used = max(max_error, error), max(tolerance_used, used)
        if worst > 1 and failure is None:
            failure = _describe(name, got, expected, trial)
    return Comparison(max_error, tolerance_used, failure)
