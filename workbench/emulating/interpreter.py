"""Runs Triton kernels on the CPU, in Triton's interpreter. Its private API is used here and in interpreter_caches.py.

TRITON_INTERPRET=1 works only before Triton is imported, which `import transformers` may already have done,
and such a process can never compile. So `interpreted()` reroutes launches for the length of a `with` block.
It also mends the interpreter's bf16, whose casts truncate and whose arithmetic works on the raw bits.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from workbench.emulating.interpreter_caches import CACHES
from workbench.errors import EnvironmentFailure

Builder, Handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
_cast, _patch_tensor, _convert = Builder.cast_impl, interpreter._patch_lang_tensor, interpreter._implicit_cvt


def _widen(value: Any) -> Any:
    if value.dtype.scalar != tl.bfloat16:
        return value
    return Handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _round_to_bf16(data: np.ndarray) -> Any:
    rounded = torch.from_numpy(np.array(data, dtype=np.float32)).bfloat16()
    return Handle(rounded.view(torch.uint16).numpy(), tl.bfloat16)


def _cast_to_nearest(builder: Any, value: Any, target: Any) -> Any:
    wide = _widen(value)
    return _round_to_bf16(wide.data) if target.scalar == tl.bfloat16 else _cast(builder, wide, target)


def _in_fp32(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Makes one of the builder's operations widen its bf16 operands, and round its result once."""

    def widened(builder: Any, *operands: Any) -> Any:
        result = operation(builder, *(_widen(o) if isinstance(o, Handle) else o for o in operands))
        is_bf16 = operands[0].dtype.scalar == tl.bfloat16 and result.data.dtype != np.bool_
        return _round_to_bf16(result.data) if is_bf16 else result

    return widened


def _patch_tensor_for_numpy_2(tensor: Any, scope: Any) -> None:
    """Triton 3.6 turns a loop's bounds into integers in a way that NumPy 2.4 removed."""
    _patch_tensor(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


def _as_argument(value: Any) -> Any:
    """A compiled kernel gets a float as an fp32 scalar. The interpreter would leave it a Python number."""
    if isinstance(value, float):
        return tl.tensor(Handle(np.array([value], dtype=np.float32), tl.float32), tl.float32)
    return _convert(value)


@functools.cache
def _twin(function: Callable[..., Any]) -> Any:
    return interpreter.InterpretedFunction(function)


class _Libdevice:
    """The interpreter has no libdevice. The functions that a norm may want are Triton's own as well."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def stand_in(*operands: Any) -> Any:
            own = {"fast_dividef": "fdiv", "rsqrt_rn": "rsqrt"}.get(name, name)
            if not hasattr(tl.math, own):
                raise NotImplementedError(f"it needs a GPU, as libdevice.{name} is not emulated")
            return getattr(tl.math, own)(*operands)

        if name.startswith("_"):
            raise AttributeError(name)
        return stand_in


def _libdevice_stand_ins(names: dict[str, Any]) -> dict[str, Any]:
    """For those of a module's globals that are libdevice, or a function from it."""
    found: dict[str, Any] = {}
    for name, value in names.items():
        if inspect.ismodule(value) and value.__name__.endswith(".libdevice"):
            found[name] = _Libdevice()
        elif inspect.isfunction(value) and value.__module__.endswith(".libdevice"):
            found[name] = getattr(_Libdevice(), value.__name__)
    return found


def _launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    if (warps := kwargs.get("num_warps") or 4).bit_count() != 1:
        raise ValueError(f"num_warps is {warps}, but must be a power of 2")
    # The interpreter swaps Triton's builtins for its own, in `tl` and in `tl.core`, but only in the one
    # that the running function imports. Triton's own functions, such as tl.sum, import the other.
    scope = interpreter._patch_lang(tl.standard.sum.fn)
    names = kernel.fn.__globals__
    stand_ins = _libdevice_stand_ins(names)
    originals = {name: names[name] for name in stand_ins}
    names.update(stand_ins)
    try:
        with np.errstate(all="ignore"):
            return _twin(kernel.fn).run(*args, **kwargs)
    finally:
        names.update(originals)
        scope.restore()


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    return _twin(function.fn).rewrite()(*args, **kwargs)


def _as_method(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: _call(function, *args, **kwargs)


_PATCHES: list[tuple[Any, str, Any]] = [
    (JITFunction, "run", _launch),
    (JITFunction, "__call__", _call),
    (Autotuner, "_bench", lambda *_, **__: [0.0] * 3),  # nothing emulated has a time: take the first config
    (interpreter, "_patch_lang_tensor", _patch_tensor_for_numpy_2),
    (interpreter, "_implicit_cvt", _as_argument),
    # `with torch.cuda.device(x.device)` is how a launcher picks its GPU. With an index of -1 it does nothing.
    (torch.cuda.device, "__init__", lambda self, device: setattr(self, "idx", -1)),
    (tl.extra, "libdevice", _Libdevice()),
    (tl.extra.cuda, "libdevice", _Libdevice()),
    (Builder, "cast_impl", _cast_to_nearest),
    (Builder, "get_bf16", lambda _, value: _round_to_bf16(np.array([value]))),
    *((Builder, name, _in_fp32(getattr(Builder, name))) for name in ("unary_op", "binary_op", "create_fma")),
    # Overflow checks that only Triton's debug mode reads. They take over half of the interpreter's time.
    (interpreter.interpreter_builder, "options", interpreter.InterpreterOptions(sanitize_overflow=False)),
    *CACHES,
    # tl.sum(x) can be written x.sum(), for which the method must bind as a plain function does.
    *(
        (tl.tensor, name, _as_method(member))
        for name, member in inspect.getmembers(tl.tensor)
        if isinstance(member, JITFunction)
    ),
]


@contextmanager
def _patched() -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, replacement in _PATCHES:
            stack.enter_context(patch.object(owner, name, replacement, create=True))
        yield


@triton.jit  # type: ignore[untyped-decorator]
def _square_kernel(x, y, COUNT: tl.constexpr):  # type: ignore[no-untyped-def]
    values = tl.load(x + tl.arange(0, COUNT)).to(tl.bfloat16)
    tl.store(y + tl.arange(0, COUNT), values * values)


@functools.cache
def _self_check() -> None:
    x, y = torch.linspace(-3, 5, 64), torch.empty(64, dtype=torch.bfloat16)
    with _patched():
        _square_kernel[(1,)](x, y, 64)
    if not torch.equal(y, x.bfloat16() * x.bfloat16()):
        raise EnvironmentFailure(
            f"the interpreter of Triton {triton.__version__} does not round bf16 as a GPU does; use Triton 3.6 to 3.8"
        )


@contextmanager
def interpreted() -> Iterator[None]:
    """Within the block, and in every thread of this process, Triton kernels run on the CPU."""
    _self_check()
    with _patched():
        yield
