"""What a plain .cu file exports for an op:

extern "C" void NAME_fp32(input pointers, output pointers, the shape's numbers, the other inputs, cudaStream_t)
"""

import ctypes
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.building.sources import read_source
from workbench.building.syntax import without_comments
from workbench.errors import BuildFailure
from workbench.ops.description import Op
from workbench.ops.inputs import Inputs
from workbench.ops.tensors import DTYPE_NAMES, DTYPES

_NUMBERS: dict[type, tuple[str, Any]] = {
    bool: ("bool", ctypes.c_bool),
    int: ("int64_t", ctypes.c_int64),
    float: ("float", ctypes.c_float),
}
_C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.bfloat16: "__nv_bfloat16",
    torch.float16: "__half",
    torch.float8_e4m3fn: "__nv_fp8_e4m3",
    torch.float8_e5m2: "__nv_fp8_e5m2",
    torch.bool: "bool",
}


def symbols(op: Op, dtype: torch.dtype, function: str = "") -> list[str]:
    """Any will do. `function` is the name after the colon, if the file was given so."""
    return [f"{name}_{DTYPE_NAMES[dtype]}" for name in ([function] if function else [op.name, "kernel"])]


def _is_pointer(value: Any) -> bool:
    return value is None or isinstance(value, Tensor)


@dataclass(frozen=True)
class Signature:
    inputs: Inputs
    outputs: Sequence[Tensor]  # only their shapes and dtypes count
    sizes: Sequence[int]

    @classmethod
    def of(cls, op: Op, inputs: Inputs) -> "Signature":
        for name, value in inputs.values.items():
            if not _is_pointer(value) and type(value) not in _NUMBERS:
                raise NotImplementedError(f"C cannot be given {name}, which is a {type(value).__name__}")
        return cls(inputs, op.blank_outputs(inputs), op.c_sizes(inputs))

    def arguments(
        self, values: Sequence[Any], outputs: Sequence[Tensor], address: Callable[[Tensor], int], stream: int
    ) -> list[Any]:
        tensors = [*filter(_is_pointer, values), *outputs]
        pointers = [ctypes.c_void_p(None if tensor is None else address(tensor)) for tensor in tensors]
        numbers = [*self.sizes, *(value for value in values if not _is_pointer(value))]
        return [*pointers, *(_NUMBERS[type(number)][1](number) for number in numbers), ctypes.c_void_p(stream)]

    def parameters(self) -> list[str]:
        def element(tensor: Tensor | None) -> str:
            if tensor is None or tensor.dtype == self.inputs.dtype:
                return "T"
            return _C_TYPES.get(tensor.dtype, f"{str(tensor.dtype).removeprefix('torch.')}_t")

        values, single = self.inputs.values, len(self.outputs) == 1
        return [
            *(
                f"const {element(value)}* {name.replace('.', '_')}"
                for name, value in values.items()
                if _is_pointer(value)
            ),
            *(f"{element(output)}* y{'' if single else index}" for index, output in enumerate(self.outputs)),
            *(f"int64_t size{index}" for index in range(len(self.sizes))),
            *(f"{_NUMBERS[type(value)][0]} {name}" for name, value in values.items() if not _is_pointer(value)),
            "cudaStream_t stream",
        ]


def _kinds(parameters: Sequence[str]) -> list[str]:
    """How each is passed. Pointers and whole numbers share registers, but a float has its own, and its width."""
    kinds = ["*" if "*" in each else "".join(re.findall(r"\b(float|double)\b", each)) for each in parameters]
    return [*kinds[:-1], kinds[-1].replace("*", "")]  # the stream may be a cudaStream_t or a void*


def check_contract(path: Path, op: Op, function: str = "") -> None:
    """C linkage has no types, so a wrong signature would be called all the same. One made by a macro is not seen."""
    source = without_comments(read_source(path))
    names = [symbol for dtype in DTYPES.values() for symbol in symbols(op, dtype, function)]
    for name, listed in re.findall(rf"(?<!__global__ void )\b({'|'.join(names)})\s*\(([^()]*)\)\s*\{{", source):
        wanted = Signature.of(op, op.example_inputs()).parameters()
        if "Tensor" not in listed and _kinds(listed.split(",")) != _kinds(wanted):
            takes = " ".join(listed.split())
            raise BuildFailure(f"{name} in {path.name} takes ({takes}), but must take ({', '.join(wanted)})")
