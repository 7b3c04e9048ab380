"""Loads a user's .cu file: a PyTorch extension, or a plain file whose C entry points are called through ctypes."""

import ctypes
import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.building.projects import Project
from workbench.emulating import cuda as emulator
from workbench.errors import BuildFailure
from workbench.kernels.files import bindings, extensions, native
from workbench.kernels.files.c_contract import Signature, check_contract, symbols
from workbench.kernels.kernel import Function, Kernel
from workbench.ops import BUILT_IN_OPS
from workbench.ops.description import Op
from workbench.ops.inputs import Inputs
from workbench.ops.tensors import DTYPES, as_bytes

_UNWRITTEN = 0xA7  # a byte that no result consists of


def project_of(path: Path, function: str, flags: tuple[str, ...], op: Op | None) -> Project:
    """Raises what is wrong with the file's contract, as far as that shows before it is built."""
    project = Project((path,), nvcc_flags=flags, has_all_flags=False)
    if op is None:
        return project
    check_contract(path, op, function)
    is_extension = project.uses_torch and 'extern "C"' not in project.code
    if is_extension and (binding := bindings.missing_binding(project.code, function, op, path)):
        unit = extensions.write_source("bound.cu", f'#include <torch/extension.h>\n#include "{path}"\n{binding}\n')
        return replace(project, units=(unit,))
    return project


def nvcc_builds(path: Path, flags: tuple[str, ...] = ()) -> bool:
    """False if no nvcc here can build even an empty file. If it rejects this one alone, that is raised."""
    return native.nvcc_builds(project_of(path, "", flags, None))


def entry_point(library: ctypes.CDLL, function: str, op: Op, dtype: torch.dtype) -> Any:
    for symbol in symbols(op, dtype, function):
        if hasattr(library, symbol):
            return library[symbol]
    raise NotImplementedError(f"it does not export {symbols(op, dtype, function)[0]}")


class _PlainFile:
    def __init__(self, library: ctypes.CDLL, function: str, op: Op, on_gpu: bool) -> None:
        self._library, self._function, self._op, self._on_gpu = library, function, op, on_gpu
        self._taken: set[tuple[object, ...]] = set()  # the dtypes and sizes that it has done work for
        if on_gpu:
            library.cudaGetErrorString.restype = ctypes.c_char_p
            self._launches = ctypes.c_uint64.in_dll(library, "workbench_launches")

    def _launch_count(self) -> int:
        return self._launches.value if self._on_gpu else emulator.launch_count()

    def _call(self, entry: Any, signature: Signature, values: list[Any], outputs: list[Tensor]) -> None:
        stream = torch.cuda.current_stream().cuda_stream if self._on_gpu else emulator.caller_stream()
        entry(*signature.arguments(values, outputs, Tensor.data_ptr, stream))
        if not self._on_gpu:
            native.raise_emulated_fault()
        elif code := self._library.cudaGetLastError():
            raise RuntimeError(f"CUDA error: {self._library.cudaGetErrorString(code).decode()}")

    def _writes(self, entry: Any, signature: Signature, values: list[Any], outputs: list[Tensor]) -> bool:
        """A copy or a library may do the work with no launch that is counted. So mark the outputs, and call again."""
        if emulator.is_listing():
            return False
        marked = [torch.empty_like(output) for output in outputs]
        for output in marked:
            as_bytes(output).fill_(_UNWRITTEN)
        if self._on_gpu:
            torch.cuda.synchronize()
        self._call(entry, signature, values, marked)
        if self._on_gpu:
            torch.cuda.synchronize()
        return any((as_bytes(output) != _UNWRITTEN).any() for output in marked)

    def specialize(self, inputs: Inputs) -> Function:
        entry = entry_point(self._library, self._function, self._op, inputs.dtype)
        signature, device = Signature.of(self._op, inputs), inputs.device
        case = (inputs.dtype, *signature.sizes)

        def call(*values: Any) -> Tensor | list[Tensor]:
            if any(getattr(value, "requires_grad", False) for value in values):
                raise NotImplementedError("a plain .cu file enters the forward op alone")
            dense = [value.contiguous() if isinstance(value, Tensor) else value for value in values]
            outputs = [torch.empty(each.shape, dtype=each.dtype, device=device) for each in signature.outputs]
            before = self._launch_count()
            self._call(entry, signature, dense, outputs)
            if case not in self._taken:  # after that, doing nothing is a fault like any other
                is_idle = self._launch_count() == before and any(output.numel() for output in outputs)
                if is_idle and not self._writes(entry, signature, dense, outputs):
                    raise NotImplementedError("it declined: it returned with no launch, and wrote nothing")
                self._taken.add(case)
            return outputs if len(outputs) > 1 else outputs[0]

        return call


def _extension_kernel(function: Function | None, flags: tuple[str, ...], op: Op, on_gpu: bool) -> Kernel:
    if function is None:
        return Kernel({})
    setting = functools.partial(extensions.building_extensions, flags, on_gpu)

    def call(*values: Any) -> Any:
        with setting():
            return function(*values)

    return Kernel({op.name: op.adapt(call)}, setting=setting)


def load(path: Path, function: str, flags: tuple[str, ...], op: Op, on_gpu: bool, in_place: bool = False) -> Kernel:
    """`function` is the name after the colon, if the file was given so."""
    project = project_of(path, function, flags, op)
    library = extensions.load_once(project, on_gpu)
    # A file for another of the built-in ops is not at fault. It has nothing to enter in this run.
    names = [function] if function else [op.name, "kernel", *(BUILT_IN_OPS if op.name in BUILT_IN_OPS else ())]
    if any(hasattr(library.handle, f"{name}_{dtype}") for name in names for dtype in DTYPES):
        return Kernel({}, specialize=_PlainFile(library.handle, function, op, on_gpu).specialize)
    if library.module or library.operators:
        found = bindings.find_function(library, project, function, op, path, in_place)
        return _extension_kernel(found, flags, op, on_gpu)
    wanted = ", ".join(symbols(op, dtype, function)[0] for dtype in DTYPES.values())
    raise BuildFailure(f'{path.name} exports none of {wanted}; is extern "C" missing?')
