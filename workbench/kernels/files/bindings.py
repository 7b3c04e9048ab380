"""Finds the op's function in a .cu file that is a PyTorch extension, or writes the adapter that it needs."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.building.projects import Project
from workbench.building.sources import read_source
from workbench.building.syntax import closing, masked
from workbench.errors import BuildFailure
from workbench.kernels.files.native import Library
from workbench.kernels.kernel import Function
from workbench.ops import BUILT_IN_OPS
from workbench.ops.description import Op

_BINDS = re.compile(r"\b(PYBIND11_MODULE|\w*TORCH_LIBRARY(_FRAGMENT|_EXPAND)?)\b")
_HOST_FUNCTION = re.compile(r"(?<=[\w>&])[\s&]+(?!if\b|for\b)(\w+)\s*\(([^(){};]*\bTensor\b[^{};]*)\)\s*\{")
_DECORATION = re.compile(r"_|forward|fwd|cuda|fused")
_OUTPUT = re.compile(r"[yoz]|out\w*|\w*_out|results?|dst")
_NAMESPACE = re.compile(r"\bnamespace\s+([\w:]+)\s*\{")
_PARAMETER = re.compile(r"(\w+): ((?:[^,\[]|\[[^\]]*\])+)")


@dataclass(frozen=True)
class Parameter:
    name: str
    is_tensor: bool
    is_required: bool


@dataclass(frozen=True)
class Bound:
    """A function that an extension offers."""

    function: Function
    spelling: str  # in an adapter, where the extension is `extension`
    signature: str
    parameters: tuple[Parameter, ...] | None  # None if it is overloaded
    returns: bool


def _choose(names: list[str], asked: str, op: Op, path: Path) -> str | None:
    """None if the file is for another of the built-in ops."""
    if asked and asked not in names:
        raise BuildFailure(f"{path.name} has no function {asked}; it has {', '.join(names) or 'none'}")
    if found := next((name for name in (asked, op.name, "kernel") if name in names), None):
        return found
    # Such as `forward` beside `backward`, or `rmsnorm_cuda`.
    if len(alike := [name for name in names if _DECORATION.sub("", name) in ("", _DECORATION.sub("", op.name))]) == 1:
        return alike[0]
    if op.name in BUILT_IN_OPS and set(names) & set(BUILT_IN_OPS):
        return None
    if len(names) == 1:
        return names[0]
    if not names:
        raise BuildFailure(f"{path.name} has no function that takes tensors; bind one as {op.name}")
    raise BuildFailure(
        f"{path.name} has {', '.join(names)}, and none is called {op.name}: pick one, as in {path.name}:{names[0]}"
    )


def _host_functions(code: str) -> dict[str, str]:
    """Those that take a tensor, each with its full name."""
    code = masked(code)
    spaces = [(each[1], each.end(), closing(code, each.end() - 1)) for each in _NAMESPACE.finditer(code)]
    return {
        found[1]: "::".join([*(name for name, start, end in spaces if start < found.start(1) < end), found[1]])
        for found in _HOST_FUNCTION.finditer(code)
    }


def missing_binding(code: str, asked: str, op: Op, path: Path) -> str:
    """For a file whose binding lies in some other file: the line that binds its function."""
    if _BINDS.search(code) or not ((functions := _host_functions(code)) or asked):
        return ""
    name = asked or _choose([*functions], "", op, path) or next(iter(functions))
    return f'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("{name}", &{functions.get(name, name)}); }}'


def _from_pybind(name: str, function: Any) -> Bound:
    """pybind11 starts a function's documentation with its signature."""
    signature = (function.__doc__ or "").partition("\n")[0]
    listed, _, result = signature.partition("(")[2].rpartition(") -> ")
    parameters = tuple(
        Parameter(name, "Tensor" in kind, " = " not in kind) for name, kind in _PARAMETER.findall(listed)
    )
    return Bound(function, f"extension.{name}", signature, parameters if result else None, result != "None")


def _from_operator(qualified: str, suffix: str) -> Bound:
    namespace, _, name = qualified.partition("::")
    packet = getattr(getattr(torch.ops, namespace), name)
    spelling = f"torch.ops.{namespace.removesuffix(suffix)}.{name}"
    if packet.overloads() != ["default"]:
        return Bound(packet, spelling, name, None, True)
    schema = packet.default._schema
    parameters = (
        Parameter(each.name, "Tensor" in str(each.type), not each.has_default_value()) for each in schema.arguments
    )
    return Bound(packet.default, spelling, str(schema).partition("::")[2], tuple(parameters), bool(schema.returns))


def _takes(bound: Bound, values: dict[str, Any]) -> bool:
    if bound.parameters is None:
        return True
    given, others = bound.parameters[: len(values)], bound.parameters[len(values) :]
    kinds = [value is None or isinstance(value, Tensor) for value in values.values()]
    return kinds == [each.is_tensor for each in given] and not any(x.is_required for x in others)


def _arguments(bound: Bound, values: dict[str, Any], results: int, code: str) -> tuple[list[str], list[str]]:
    """A guess at the call, and at its results: the op's tensors and numbers in order, and new ones for any more."""
    tensors = [name for name, value in values.items() if value is None or isinstance(value, Tensor)]
    numbers, given = [name for name in values if name not in tensors], list(tensors)
    parameters = [each for each in bound.parameters or () if each.is_required or not each.is_tensor]
    names = [each.name for each in parameters if each.is_tensor]
    made = ["y", *(f"y{index}" for index in range(1, results))][: max(0, len(names) - len(tensors))]
    if made:
        # pybind11 seldom knows the names, but the function in the source mostly has the name that it is bound to.
        listed = dict(_HOST_FUNCTION.findall(masked(code))).get(bound.signature.partition("(")[0], "")
        names = re.findall(r"Tensor\b[>&\s]*(\w+)", listed) or names
        place = next((index for index, name in enumerate(names) if _OUTPUT.fullmatch(name)), 0)
        tensors[place:place] = [f"{name} := torch.empty_like({given[0]})" for name in made]
    unused = {True: iter(tensors), False: iter(numbers)}
    written = [*made, *given[len(made) :], *["..."] * results][:results]
    return [next(unused[each.is_tensor], "...") for each in parameters], written


def _adapter(bound: Bound, library: Library, project: Project, op: Op, path: Path) -> str:
    if project.units == (path,):
        loader = f'load("extension", [{str(path)!r}]{"" if library.module else ", is_python_module=False"}'
    else:  # with the binding that it was given
        loader = f'load_inline("extension", "", {read_source(project.units[0])!r}'
    if flags := [shlex.quote(flag) for flag in library.nvcc_flags]:
        loader += f", extra_cuda_cflags={flags}"
    values = dict((inputs := op.example_inputs()).values)
    arguments, results = _arguments(bound, values, len(op.blank_outputs(inputs)), project.code)
    result = results[0] if len(results) == 1 else f"({', '.join(results)})"
    call = f"{bound.spelling}({', '.join(arguments)})"
    return (
        "import torch.utils.cpp_extension\n"
        f"extension = torch.utils.cpp_extension.{loader})\n"
        f"def {op.name}({', '.join(values)}): return {call if bound.returns else f'{call} or {result}'}"
    )


def find_function(
    library: Library, project: Project, asked: str, op: Op, path: Path, in_place: bool = False
) -> Function | None:
    """None if the file is for another of the built-in ops. One that works `in_place` need not return anything."""
    offered = {name.partition("::")[2]: _from_operator(name, library.suffix) for name in library.operators}
    members = vars(library.module) if library.module else {}
    offered |= {
        name: _from_pybind(name, member)
        for name, member in members.items()
        if callable(member) and not isinstance(member, type) and not name.startswith("__")
    }
    if (name := _choose(sorted(offered), asked, op, path)) is None:
        return None
    bound, values = offered[name], dict(op.example_inputs().values)
    if not _takes(bound, values):
        raise BuildFailure(
            f"{path.name} has {bound.signature}, but the op calls {op.name}({', '.join(values)}) and needs its result. "
            f"Save this as a .py file, check the order of the arguments, and pass that file:\n"
            f"{_adapter(bound, library, project, op, path)}"
        )
    if not (bound.returns or in_place):
        raise BuildFailure(
            f"{path.name} has {bound.signature}, which returns nothing; if its results are in its inputs, "
            f"name each with --mutates, as in --mutates {next(iter(values))}"
        )
    return bound.function
