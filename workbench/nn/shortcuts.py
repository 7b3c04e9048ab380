"""Where earlier calls ended up, so that a call just like one of them skips every check and choice on the way.

Those take the host longer than the launch itself, and decoding makes the same few calls over and over.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from workbench.nn.torch_internals import is_traced, is_transformed, likeness

MAX_KEPT = 1024
_PLAIN = (Tensor, Parameter)


class Launch(NamedTuple):
    launcher: Callable[..., Sequence[Tensor]]
    options: tuple[Any, ...]  # its arguments after the tensors


_KEPT: dict[Hashable, tuple[Callable[..., bool], Launch]] = {}
forget = _KEPT.clear


def _key(call: Hashable, given: Sequence[Tensor]) -> Hashable:
    return call, len(given), given[0].shape, given[0].dtype, torch.is_grad_enabled()


def take(call: Hashable, tensors: tuple[Any, ...]) -> Sequence[Tensor] | None:
    """The results, if such a call was kept. `call` has all the options, and tells which tensors are None."""
    if is_traced() or is_transformed() or tensors[0] is None:
        return None
    given = []
    for each in tensors:
        if each is not None:
            if type(each) not in _PLAIN or each.is_nested:
                return None
            given.append(each)
    try:
        is_alike, (launcher, options) = _KEPT[_key(call, given)]
    except (KeyError, TypeError):  # the second is for a bad argument, which the checks will name
        return None
    if not is_alike(*given):
        return None
    for each in given:
        if each.data_ptr() % 16:
            return None
    return launcher(*tensors, *options)


def keep(call: tuple[Any, ...], tensors: tuple[Any, ...], launch: Launch | None) -> None:
    """Not if an option is a tensor or an array, whose value could change."""
    if launch is None or any(hasattr(each, "__array__") for each in call):
        return
    if len(_KEPT) >= MAX_KEPT:
        forget()
    given = [each for each in tensors if each is not None]
    _KEPT[_key(call, given)] = likeness(given), launch
