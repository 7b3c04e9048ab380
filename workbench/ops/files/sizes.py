"""The sizes of a KernelBench problem, which are global numbers, as a shape that can be changed."""

import ast
import dis
import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from workbench.ops.shape import Shape


def _globals_in(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _globals_in(instruction.argval)


def _numbers(value: Any) -> list[int]:
    numbers = list(value) if isinstance(value, tuple | list) else [value]
    return numbers if all(type(number) is int and number > 0 for number in numbers) else []


class Sizes:
    """Those that `get_inputs` depends on, in the order in which it first uses them."""

    def __init__(self, module: ModuleType) -> None:
        self._globals = vars(module)
        tree = ast.parse(Path(str(module.__file__)).read_bytes())
        # Such as `input_shape = (num_classes,)`, which must follow when `num_classes` changes.
        self._derived: dict[str, CodeType] = {}
        for node in (node for node in tree.body if isinstance(node, ast.Assign)):
            code = compile(ast.Module([node], []), str(module.__file__), "exec")
            names = [each.id for target in node.targets for each in ast.walk(target) if isinstance(each, ast.Name)]
            if (read := list(_globals_in(code))) and all(_numbers(self._globals.get(name)) for name in read):
                self._derived |= dict.fromkeys(names, code) if not set(read) & set(names) else {}
        self._originals = {name: self._globals[name] for name in self._sizes_behind(["get_inputs"], set())}
        self.shape = Shape(number for value in self._originals.values() for number in _numbers(value))
        # The others decide the model's parameters too.
        fixed = set(self._sizes_behind(["get_init_inputs", "Model"], set()))
        owners = [name for name, value in self._originals.items() for _ in _numbers(value)]
        self.free = [index for index, name in enumerate(owners) if name not in fixed]

    def _codes(self, name: str) -> list[CodeType]:
        value = self._globals.get(name)
        members: Iterable[Any] = vars(value).values() if inspect.isclass(value) else [value]
        return [each.__code__ for each in members if getattr(each, "__globals__", None) is self._globals]

    def _sizes_behind(self, names: Iterable[str], seen: set[str]) -> Iterator[str]:
        for name in names:
            if name in seen:
                continue
            seen.add(name)
            if name not in self._derived and _numbers(self._globals.get(name)):
                yield name
            for code in [self._derived[name]] if name in self._derived else self._codes(name):
                yield from self._sizes_behind(_globals_in(code), seen)

    def assign(self, shape: Shape) -> None:
        numbers = iter(shape)
        for name, value in self._originals.items():
            own = [next(numbers) for _ in _numbers(value)]
            self._globals[name] = type(value)(own) if isinstance(value, tuple | list) else own[0]
        for code in self._derived.values():
            exec(code, self._globals)
