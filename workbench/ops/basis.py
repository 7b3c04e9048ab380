"""What a case's verdicts rest on, as the report states it. Imports no torch."""

from dataclasses import dataclass, field
from enum import StrEnum


class Method(StrEnum):
    """Where a tolerance comes from."""

    PROVEN = "proven"
    DERIVED = "derived"
    GIVEN = "given"
    FALLBACK = "fallback"


@dataclass(frozen=True)
class Basis:
    method: Method = Method.PROVEN
    fp64_on_gpu: bool = False
    bounds: dict[str, float] = field(default_factory=dict)  # each output's median bound, over its mean magnitude
    notes: tuple[str, ...] = ()
