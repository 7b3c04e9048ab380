"""The trials that make up each kind of case."""

from dataclasses import replace

import torch

from workbench.ops.fixtures import RANGES, make_inputs
from workbench.ops.op import Op
from workbench.ops.shapes import FIXTURE_ROWS, Shape
from workbench.validation.reference import Trial, make_trial

_TALL_ROWS, _TALL_ELEMENTS = 301, 1 << 18


def fixture_trials(
    op: Op, width: int, dtype: str, eps: float, seed: int, weight_offset: float, device: torch.device, tall: bool
) -> list[Trial]:
    """Every range of values at one width, then the same x with another weight and with another eps."""

    def fixture(values: str, rows: int) -> Trial:
        inputs = make_inputs(op, values, Shape(rows, width), dtype, eps, seed, device)
        return make_trial(op, f"{values} {rows}x{width}", inputs, weight_offset)

    trials = [fixture(values, FIXTURE_ROWS) for values in reversed(RANGES)]
    normal = trials[-1]
    new_weight = replace(normal.inputs, weight=-1.5 * normal.inputs.weight.flip(0))
    for change, inputs in (("weight", new_weight), ("eps", replace(new_weight, eps=eps + 0.25))):
        trials.append(make_trial(op, f"{normal.name}, then a new {change}", inputs, weight_offset, check="state"))
    if tall:
        # Some errors, such as a scale rounded to 16 bits, pass the tolerance only in the odd unlucky row.
        trials.append(fixture("outliers", max(FIXTURE_ROWS + 2, min(_TALL_ROWS, _TALL_ELEMENTS // width))))
    return trials
