"""A loaded kernel, as the validator and the harness see it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from workbench.ops.description import Op
from workbench.ops.inputs import Inputs
from workbench.validation.verdict import Check

Function = Callable[..., Any]
Context = Callable[[], AbstractContextManager[Any]]


class Misbehaviour(Exception):
    """The emulator saw something that makes a kernel wrong whatever its output."""

    def __init__(self, detail: str, check: Check = Check.STREAM) -> None:
        super().__init__(detail, check)
        self.detail, self.check = detail, check


@dataclass(frozen=True)
class Kernel:
    functions: Mapping[str, Function]  # by the name of their op
    # Each fixture runs once under each of these. Emulated CUDA has two: one for each order of its threads.
    schedules: tuple[Context, ...] = (nullcontext,)
    # Under this, the threads of emulated CUDA take turns at each write to shared memory. One fixture is enough.
    interleaved: Context | None = None
    # What its functions enter by themselves. A backward pass runs after they have returned, and needs it too.
    setting: Context = nullcontext
    # In place of `functions`, where the arguments do not say enough: C needs the shape, and a module must be built.
    specialize: Callable[[Inputs], Function] | None = None

    def function(self, entry_point: str) -> Function:
        if entry_point not in self.functions:
            raise NotImplementedError(f"it has no {entry_point}")
        return self.functions[entry_point]

    def function_for(self, op: Op, inputs: Inputs) -> Function:
        """It serves any inputs that differ from these in their activations' values alone."""
        return self.specialize(op.forward_inputs(inputs)) if self.specialize else self.function(op.name)
