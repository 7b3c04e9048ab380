"""Inputs, and the answer to them. Made once for all kernels, and kept on the inputs' device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from workbench.ops.answer import Answer, Expected
from workbench.ops.inputs import Inputs
from workbench.validation.verdict import Check

Context = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class Trial:
    name: str
    inputs: Inputs
    answer: Answer
    checksum: str
    check: Check = Check.VALUES  # what a wrong answer to it shows
    reference_work: Context = nullcontext  # entered for more work on the answer, which is no kernel's time or fault
    gradients: Mapping[str, str] = field(default_factory=dict)  # the input that each is of, by output
    alternatives: Mapping[str, Callable[[], Answer]] = field(default_factory=dict)  # by the option that admits each
    admitted: tuple[str, ...] = ()  # those of them that were given
    redraw: Callable[[int], "Trial | None"] | None = None  # if it is the one that shows a bias

    @property
    def expected(self) -> dict[str, Expected]:
        return self.answer.expected

    def own_memory(self, outputs: Sequence[Any]) -> list[Tensor]:
        """Those of a call's outputs that are its own, and not, like the reference's, a view of an input."""
        pairs = zip(outputs, self.expected.values(), strict=False)
        return [output for output, expected in pairs if output is not None and output.numel() and not expected.is_view]
