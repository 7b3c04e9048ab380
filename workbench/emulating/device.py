"""A GPU for a user's Python code to find where there is none. Its tensors stay on the CPU, and say otherwise.

Only the user's code is told so. PyTorch, Triton and the workbench get the true answers.
"""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from workbench.overrides import overridden
from workbench.side_effects import replaced_by
from workbench.torch_internals import in_backward_too

GPU, _CPU = torch.device("cuda", 0), torch.device("cpu")
PROPERTIES = SimpleNamespace(
    name="Emulated GPU",
    major=9,
    minor=0,
    multi_processor_count=4,  # few, so that small inputs already make persistent kernels loop
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    regs_per_multiprocessor=1 << 16,
    shared_memory_per_block=48 << 10,
    shared_memory_per_block_optin=227 << 10,
    shared_memory_per_multiprocessor=228 << 10,
    warp_size=32,
    L2_cache_size=50 << 20,
    total_memory=80 << 30,
    is_integrated=0,
)
_KNOWING = ("torch", "triton", "workbench")


class _Stream(nullcontext[None]):
    """All work is done at once here, so a stream or an event has nothing to wait for."""

    cuda_stream, device = 0, GPU

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def synchronize(self, *args: Any) -> None:
        pass

    wait_stream = wait_event = wait = record = synchronize


def _is_asked_by_a_user() -> bool:
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] not in _KNOWING


def _for_users(true: Callable[..., Any], answer: Any) -> Callable[..., Any]:
    @functools.wraps(true)
    def function(*args: Any, **kwargs: Any) -> Any:
        return answer if _is_asked_by_a_user() else true(*args, **kwargs)

    return function


def _attribute(name: str, answer: Any) -> property:
    true = getattr(Tensor, name).__get__
    is_cpu = Tensor.is_cpu.__get__  # type: ignore[attr-defined]
    return property(lambda tensor: answer if _is_asked_by_a_user() and is_cpu(tensor) else true(tensor))


def _on_cpu(value: Any) -> Any:
    return _CPU if isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda" else value


class _ToTheCpu(TorchFunctionMode):
    """Whatever is sent to the GPU stays where it is."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        func, kwargs = replaced_by(func), kwargs or {}
        if func is torch.device:
            return func(*args, **kwargs)
        if func in (Tensor.cuda, Tensor.pin_memory):
            return args[0]
        if "device" in kwargs:
            kwargs = {**kwargs, "device": _CPU if type(kwargs["device"]) is int else _on_cpu(kwargs["device"])}
        with in_backward_too(self, func):
            return func(*map(_on_cpu, args), **kwargs)


def _uncompiled(function: Any = None, **options: Any) -> Any:
    """What torch.compile makes for a CPU says nothing of what it would make for a GPU."""
    return function or (lambda decorated: decorated)


_ANSWERS = {
    "is_available": True,
    "is_bf16_supported": True,
    "device_count": 1,
    "current_device": 0,
    "get_device_name": PROPERTIES.name,
    "get_device_capability": (PROPERTIES.major, PROPERTIES.minor),
    "get_device_properties": PROPERTIES,
    "is_current_stream_capturing": False,
    "mem_get_info": (PROPERTIES.total_memory,) * 2,
    **dict.fromkeys(["current_stream", "default_stream", "stream"], _Stream()),
    **dict.fromkeys(["synchronize", "set_device", "init"]),
}
_PATCHES: list[tuple[Any, str, Any]] = [
    *((torch.cuda, name, _for_users(getattr(torch.cuda, name), answer)) for name, answer in _ANSWERS.items()),
    *(
        (Tensor, name, _attribute(name, answer))
        for name, answer in {"is_cuda": True, "is_cpu": False, "device": GPU}.items()
    ),
    (Tensor, "get_device", _for_users(Tensor.get_device, 0)),
    (torch, "compile", _uncompiled),
]


@contextmanager
def pretended_gpu() -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, replacement in _PATCHES:
            stack.enter_context(overridden(owner, name, replacement))
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # as from autocast, which finds no GPU
        stack.enter_context(_ToTheCpu())
        yield
