"""A loaded kernel, as the validator and the harness see it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

Function = Callable[..., Any]
Context = Callable[[], AbstractContextManager[Any]]


class Misbehaviour(Exception):
    """The emulator saw something that makes a kernel wrong whatever its output. The first word names the check."""


@dataclass(frozen=True)
class Kernel:
    # By entry point: rms_norm(x, weight, eps), and add_rms_norm(x, residual, weight, eps).
    functions: Mapping[str, Function]
    # Each fixture runs once under each of these. Emulated CUDA has two: one for each order of its threads.
    schedules: tuple[Context, ...] = (nullcontext,)
    # Under this, the threads of emulated CUDA take turns at each write to shared memory. One fixture is enough.
    interleaved: Context | None = None
    # What its functions enter by themselves. A backward pass runs after they have returned, and needs it too.
    setting: Context = nullcontext

    def function(self, entry_point: str) -> Function:
        if entry_point not in self.functions:
            raise NotImplementedError(f"it has no {entry_point}")
        return self.functions[entry_point]
