"""What the library must know of PyTorch's state, and can learn only from private names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from workbench.errors import EnvironmentFailure

# Wrappers that pass any operator on to the tensor within, or that stand for one while a program is traced.
_TRANSPARENT = ("AsyncCollectiveTensor", "FakeTensor", "FunctionalTensor")
PLAIN = (Tensor, torch.nn.Parameter)
REPLICATE = "_replicate_for_data_parallel"  # the method by which nn.DataParallel copies a module


def _keys(names: str) -> int:
    bits = 0
    for name in names.split():
        bits |= torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)).raw_repr()
    return bits


def is_transformed() -> bool:
    """Whether torch.func is at work, or a tensor may carry a tangent."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def likeness(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """A test of as many others, in C++: that each has its class, sizes, strides, dtype, device and `requires_grad`.

    It also compares the dispatcher's keys, and so tells a wrapper from a plain tensor, autocast from none, and
    torch.func at work from its absence.
    It aborts the process if it is given a nested tensor.
    """
    sizes: Any = [list(each.shape) for each in tensors]
    strides: Any = [list(each.stride()) for each in tensors]
    return torch._C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def is_jit_tracing() -> bool:
    return not torch.compiler.is_compiling() and torch._C._is_tracing()


def is_traced() -> bool:
    """By torch.compile, torch.export, make_fx or torch.jit.trace."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return True
    has_mode = torch._C._len_torch_dispatch_stack() > 0  # far quicker to ask
    return has_mode and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def is_observed() -> bool:
    """Whether a tracer, a dispatch mode or forward-mode AD may want to see a call. Quicker than asking which."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return True
    return torch._C._len_torch_dispatch_stack() > 0 or forward_ad._current_level >= 0


def is_direct(arguments: Iterable[object]) -> bool:
    """Whether a kernel may be given these tensors' addresses, with no dispatcher between.

    This lists what is safe. A wrapper, a lazy negation or a batch under vmap has an address too, but not its values.
    Any other subclass expects its `__torch_function__` to be asked.
    """
    if is_traced() or is_transformed():
        return False
    for each in arguments:
        if each is None or not isinstance(each, Tensor):
            continue
        if type(each) not in PLAIN or torch._C._dispatch_keys(each).raw_repr() & _UNUSUAL:
            return False
    return True


def is_batched(value: object) -> bool:
    """As by `torch.autograd.grad(..., is_grads_batched=True)`, which is older than torch.func."""
    is_tensor = isinstance(value, Tensor) and not torch.compiler.is_compiling()
    return is_tensor and torch._C._functorch.is_legacy_batchedtensor(value)  # type: ignore[arg-type]


def is_opaque(tensor: Tensor) -> bool:
    """Whether it is of a class that implements operators for itself, and so will not know ours."""
    kind = type(tensor)
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ and kind.__name__ not in _TRANSPARENT


@contextmanager
def with_values() -> Iterator[None]:
    """Tensors made within are real, whatever the caller is tracing or faking."""
    with _disable_current_modes():
        yield


@contextmanager
def without_values() -> Iterator[None]:
    """Tensors made within have a device and a dtype, and no memory. No GPU is needed."""
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode(allow_non_fake_inputs=True):
        yield


try:
    _UNUSUAL = ~_keys("CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView")
    is_direct([torch.empty(0, device="cpu")])
    is_batched(torch.empty(0, device="cpu"))
    likeness([])
except AttributeError as error:
    raise EnvironmentFailure(f"torch {torch.__version__} lacks a name that torch 2.11 to 2.14 have: {error}") from error
