"""What a tape says of results that are chosen, by argmax or topk, and not computed."""

from dataclasses import dataclass

from workbench.ops.derived.noise import CASTS, chooses_an_index
from workbench.ops.derived.tape import Step, Tape, Value

_RESHAPING = CASTS - {"copy"} | {"view", "_unsafe_view", "squeeze", "unsqueeze", "detach", "alias", "clone"}


@dataclass(frozen=True)
class Choice:
    """An output that is an index into `scores`."""

    scores: Value
    dim: int | None  # None: into all of them, flattened


def _origin(tape: Tape, value: Value) -> tuple[Value, Step | None]:
    """The step that computed it, past those that only give it another shape or type."""
    while (step := tape.producers.get(value)) and step.name in _RESHAPING:
        value = step.operands[0]
    return value, step


def choice_of(tape: Tape, output: Value) -> Choice | None:
    value, step = _origin(tape, output)
    if step is None or not chooses_an_index(step) or value is not step.results[-1] or "dim" not in step.named:
        return None
    return None if step.name.startswith("cum") else Choice(step.operands[0], step.named["dim"])


def unordered_dim(tape: Tape, output: Value) -> int | None:
    """`topk(sorted=False)` may return its results in any order."""
    value, step = _origin(tape, output)
    if step and step.name == "topk" and not step.named["sorted"] and value.shape == output.shape:
        return int(step.named["dim"])
    return None


def takes_nan(tape: Tape) -> bool:
    """False if NaN in an input could become an address, or trip an assertion on the GPU."""
    from_values: set[Value] = set()  # the integers that floating-point values decide
    for step in tape.steps:
        uses_one = any(operand in from_values for operand in step.operands)
        if step.name == "binary_cross_entropy" or (uses_one and any(each.is_inexact for each in step.results)):
            return False
        if uses_one or any(operand.is_inexact for operand in step.operands):
            from_values |= {each for each in step.results if not each.is_inexact and each.dtype.itemsize > 1}
    return True
