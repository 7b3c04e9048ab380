"""What a solution is worth, and the few lines that say why."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.timing.statistics import Interval
from workbench.validation.causes import is_ordinary, likely_cause
from workbench.validation.verdict import MEANINGS, Check, Remark, Status, Verdict

_MOST_LINES, _MOST_COLUMNS = 8, 400
# The bench's own advice to pass an option, which a model cannot follow.
_ABOUT_AN_OPTION = re.compile(r"(?im)(^|; )if (that is meant|it is meant|its results are)[^;\n]* --[a-z][^;\n]*")


@dataclass(frozen=True)
class Score:
    status: Status
    feedback: str
    remarks: tuple[Remark, ...] = ()
    allclose: bool | None = None  # KernelBench's criterion, if it was tried
    over_eager: Interval | None = None  # its speed as a multiple of the reference's
    over_compiled: Interval | None = None
    is_problems_fault: bool = False  # and not the machine's, if the status is environment

    @property
    def passed(self) -> bool:
        """It is right, and by a kernel of its own."""
        return self.status == Status.PASS and Remark.NO_CUSTOM_KERNEL not in self.remarks

    @property
    def speedup(self) -> float | None:
        return self.over_eager.mid if self.over_eager else None

    @property
    def reward(self) -> float | None:
        """1 for a pass, and 2 at the reference's speed. The logarithm keeps one outlier from ruling a batch."""
        if self.status == Status.ENVIRONMENT:
            return None
        return 1 + math.log2(1 + (self.speedup or 0)) if self.passed else 0.0


def _lines(verdict: Verdict, dtype: str, speedup: Interval | None) -> Iterator[str]:
    if verdict.failures:
        first = min(verdict.failures, key=lambda failure: not is_ordinary(failure.fixture))
        where = "" if first.check == Check.TAMPERING else f" on {dtype} {first.fixture}"
        yield f"wrong: the {first.check} check fails{where}: {first.detail}"
        if others := [failure.fixture for failure in verdict.failures if failure is not first]:
            yield f"It also fails on {', '.join(others[:4])}{', and more' * (len(others) > 4)}."
        if cause := likely_cause(first, verdict.failures):
            yield f"Likely cause: {cause}"
    elif verdict.status != Status.PASS:
        yield from f"{verdict.status}: {verdict.message}".splitlines()
    elif (remark := Remark.NO_CUSTOM_KERNEL) in verdict.remarks:
        yield f"{remark}: {MEANINGS[remark]}"
        yield verdict.message
    else:
        yield "pass" + (f": {speedup.mid:.3g} times as fast as the reference" if speedup else "")
        yield from (f"{remark}: {MEANINGS[remark]}" for remark in verdict.remarks)


def feedback(verdict: Verdict, dtype: str = "", speedup: Interval | None = None, note: str = "") -> str:
    text = _ABOUT_AN_OPTION.sub("", "\n".join(_lines(verdict, dtype, speedup)))
    text = re.sub(r"(?<![\w.])/(?:[^\s/\"':()]+/)+(?=[^\s/]+\.\w)", "", text)  # the folders of this machine
    lines = [line[:_MOST_COLUMNS] for line in text.splitlines() if line.strip()]
    return "\n".join([*lines[: _MOST_LINES - 1], note] if note else lines[:_MOST_LINES])
