"""Where earlier calls ended up, so that a call just like one of them skips every check and choice on the way.

Those take the host longer than the launch itself, and decoding makes the same few calls over and over.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, is_grad_enabled

from workbench.nn.torch_internals import PLAIN, is_observed, likeness

MAX_KEPT = 1024


class Launch(NamedTuple):
    launcher: Callable[..., Sequence[Tensor]]
    options: tuple[Any, ...]  # its arguments after the tensors


_KEPT: dict[Hashable, tuple[Callable[..., bool], Launch]] = {}
forget = _KEPT.clear


def take(call: Hashable, tensors: tuple[Any, ...]) -> Sequence[Tensor] | None:
    """The results, if such a call was kept. `call` has all the options, and tells which tensors are None."""
    if is_observed():
        return None
    given = []
    try:
        for each in tensors:
            if each is not None:
                if type(each) not in PLAIN or each.is_nested or each.data_ptr() % 16:
                    return None
                given.append(each)
        x = tensors[0]
        is_alike, (launcher, options) = _KEPT[call, len(given), x.shape, x.dtype, is_grad_enabled()]
    except (KeyError, RuntimeError, AttributeError, TypeError):  # also a tensor with no address, or a bad argument
        return None
    return launcher(*tensors, *options) if is_alike(*given) else None


def keep(call: tuple[Any, ...], tensors: tuple[Any, ...], launch: Launch | None) -> None:
    """Not if an option is a tensor or an array, whose value could change."""
    if launch is None or any(hasattr(each, "__array__") for each in call):
        return
    if len(_KEPT) >= MAX_KEPT:
        forget()
    given = [each for each in tensors if each is not None]
    _KEPT[call, len(given), given[0].shape, given[0].dtype, is_grad_enabled()] = likeness(given), launch
