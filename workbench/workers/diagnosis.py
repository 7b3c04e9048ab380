"""From an exception to a verdict: whose fault it is, and where in the user's code it arose."""

import ast
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from workbench.building.imports import is_installed
from workbench.errors import (
    BuildFailure,
    EnvironmentFailure,
    causes,
    declines,
    is_compilers,
    is_environmental,
    wants_gpu,
)
from workbench.kernels.conventions import SERVES_HINT
from workbench.validation.verdict import Status, Verdict


def _users_frames(error: BaseException) -> Iterator[traceback.FrameSummary]:
    for frame in (frame for each in causes(error) for frame in traceback.extract_tb(each.__traceback__)):
        if Path(frame.filename).is_file() and not is_installed(Path(frame.filename).absolute()):
            yield frame


def _failed_conditions(error: BaseException) -> Iterator[str]:
    """The test of the `assert`, or of the `if` above the `raise`, at which the user's code stopped."""
    for frame in [each for each in _users_frames(error) if each.filename.endswith(".py")][-1:]:
        with suppress(SyntaxError):  # the file has been edited since
            for node in ast.walk(ast.parse(Path(frame.filename).read_bytes())):
                match node:
                    case (ast.Assert(test) as stop) | ast.If(test, [*_, ast.Raise() as stop]):
                        if stop.lineno <= (frame.lineno or 0) <= (stop.end_lineno or 0):
                            yield ast.unparse(test)


def summarize(error: BaseException) -> str:
    """Triton wraps an error in others that do not say what it was, so its first cause is given too."""
    if isinstance(error, BuildFailure | EnvironmentFailure | NotImplementedError):
        return str(error) or type(error).__name__
    own, first = ("".join(traceback.format_exception_only(e)).strip().splitlines() for e in (error, causes(error)[-1]))
    if "CUDA error" in own[0]:
        return own[0]
    lines = own if len(own) <= 8 else [own[0], *own[-7:]]
    lines += first[-1:] if first[-1].partition(":")[2].strip() not in "".join(own) else []
    lines += [f"at {frame.filename}:{frame.lineno}: {frame.line}" for frame in list(_users_frames(error))[-1:]]
    return "\n".join(line[:300] for line in lines)


def diagnose(error: BaseException) -> Verdict:
    message = summarize(error)
    if is_environmental(error):
        return Verdict(Status.ENVIRONMENT, message)
    if declines(error):
        return Verdict(Status.UNSUPPORTED, message)
    if wants_gpu(error):
        return Verdict(Status.UNSUPPORTED, f"it asks for a GPU, and there is none: {message.splitlines()[-1]}")
    if is_compilers(error):
        return Verdict(Status.BUILD_FAILED, message)
    return Verdict(Status.CRASHED, f"{message}\n{SERVES_HINT}" if any(_failed_conditions(error)) else message)
