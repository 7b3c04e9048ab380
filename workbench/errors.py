"""The failures that are reported in one line, and the exit status of each."""

import errno

OK, KERNEL_FAILED, BAD_USAGE, ENVIRONMENT_FAILED = range(4)


class UsageError(ValueError):
    """The request cannot be carried out as it was written."""


class OpFault(UsageError):
    """An op's file is at fault, and no kernel. The message names the file and the line."""


class OpError(Exception):
    """An op's own description is at fault. A worker turns it into an OpFault."""

    def __init__(self, message: str, about: str = "reference") -> None:
        super().__init__(message, about)
        self.message, self.about = message, about  # the name in the op's file that it concerns


class EnvironmentFailure(RuntimeError):
    """The disk, the memory, the toolchain or a download failed. This says nothing about any kernel."""


class BuildFailure(RuntimeError):
    """A compiler rejected a kernel's source."""


def is_environmental(error: BaseException) -> bool:
    """Whether the machine ran out of something, in whichever library's words."""
    exhausted = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENOMEM, errno.EMFILE)
    words = ("out of memory", "can't allocate memory", "No space left on device", "Disk quota exceeded")
    return (
        isinstance(error, EnvironmentFailure | MemoryError)
        or (isinstance(error, OSError) and error.errno in exhausted)
        or any(phrase in str(error) for phrase in words)
    )


def is_cuda_error(message: str) -> bool:
    """One that the device reported, at whichever call came next. It lasts for the life of the process."""
    return "CUDA error" in message and "out of memory" not in message


def causes(error: BaseException) -> list[BaseException]:
    """The error, the one that it was raised from, and so on."""
    return [error, *(causes(error.__cause__) if error.__cause__ else ())]


def declines(error: BaseException) -> bool:
    """Whether this is a kernel's way of saying that a case is not for it, or the interpreter's."""
    reason = causes(error)[-1] if type(error).__name__ == "InterpreterError" else error
    return isinstance(reason, NotImplementedError) or type(reason).__name__ == "OutOfResources"


def is_compilers(error: BaseException) -> bool:
    return any(kind.__name__ in ("BuildFailure", "CompilationError", "PTXASError") for kind in type(error).__mro__)


def wants_gpu(error: BaseException) -> bool:
    words = ("No CUDA GPUs", "no NVIDIA driver", "not compiled with CUDA", "active drivers", "driver version is insuff")
    return any(phrase in str(error) for phrase in words)
