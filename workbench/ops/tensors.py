"""Small facts about tensors that every part of the bench needs."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
CPU, META = torch.device("cpu"), torch.device("meta")


def default_device() -> torch.device:
    return torch.device("cuda:0") if torch.cuda.is_available() else CPU


def as_tuple(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


def is_real(value: Any) -> bool:
    """Whether it is a tensor that PyTorch can do arithmetic on as on real numbers, which leaves out fp8."""
    return isinstance(value, Tensor) and value.is_floating_point() and value.element_size() > 1


def flat(tensor: Tensor, times: int = 1) -> Tensor:
    """Contiguous memory from the tensor's first element on, `times` as large as the tensor."""
    return tensor.as_strided((times * tensor.numel(),), (1,))


def footprint(tensor: Tensor) -> int:
    """How many elements lie between its first and its last, both included."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return reach + 1 if tensor.numel() else 0


def as_bytes(tensor: Tensor) -> Tensor:
    dense = tensor.detach().clone(memory_format=torch.contiguous_format) if not tensor.is_contiguous() else tensor
    return flat(dense.detach()).view(torch.uint8)


def distinct(tensor: Tensor) -> Tensor:
    """Without the repeats of a broadcast, so that it can be written."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def cycled(x: Tensor, factors: Sequence[float], dim: int) -> Tensor:
    """Multiplied by these in turn, along a dimension."""
    size = x.shape[dim]
    return (x.movedim(dim, -1) * x.new_tensor(factors).repeat(size)[:size]).movedim(-1, dim).contiguous()


def count_bytes(values: Iterable[Any]) -> int:
    return sum(value.numel() * value.element_size() for value in values if isinstance(value, Tensor))


def count_elements(values: Iterable[Any]) -> int:
    return sum(value.numel() for value in values if isinstance(value, Tensor))


def spoil(tensor: Tensor) -> Tensor:
    """Fills it with what no result should be taken for: NaN, or else an unlikely number."""
    data = tensor.data
    if data.is_floating_point() or data.is_complex():
        return data.fill_(torch.nan)
    return data.fill_(True if data.dtype == torch.bool else torch.iinfo(data.dtype).max - 2)
