"""For a function whose arguments are not the op's: the three lines that would make them so."""

import inspect
from collections.abc import Iterable
from pathlib import Path

from workbench.errors import BuildFailure
from workbench.kernels.kernel import Function
from workbench.ops.description import Op

_OUTPUTS = ("out", "output", "y", "result", "dst")
_SYNONYMS = {
    "x": ("input", "hidden_states", "a"),
    "weight": ("w", "gamma", "scale", "g"),
    "eps": ("epsilon", "variance_epsilon"),
}


def _argument(parameter: str, given: list[str]) -> str:
    """A guess from its name, which the user corrects."""
    name = parameter.lower()
    if name in _OUTPUTS:
        return f"y := {given[0]}.new_empty({given[0]}.shape)"
    if "shape" in name:
        return f"{given[0]}.shape[-1:]"
    return next((each for each in given if name in (each, *_SYNONYMS.get(each, ()))), "...")


def adapter(path: Path, name: str, function: Function, op: Op) -> str:
    given = op.input_names()
    parameters = [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
    guesses = [(each, _argument(each.name, given)) for each in parameters if each.kind != each.VAR_POSITIONAL]
    needed = [(each, guess) for each, guess in guesses if guess != "..." or each.default is each.empty]
    named = [f"{each.name}=({guess})" if ":=" in guess else f"{each.name}={guess}" for each, guess in needed]
    call = f"original({', '.join(named)})"
    result = f"{call}; return y" if ":=" in call else f"return {call}"
    lines = [f"from {path.stem} import {name} as original", f"def {op.name}({', '.join(given)}):", f"    {result}"]
    return "save this beside it, check the call, and pass that file instead:\n" + "\n".join(
        f"  {line}" for line in lines
    )


def check_signature(path: Path, name: str, function: Function, op: Op) -> None:
    """Refuses one that cannot take the op's arguments, or that has their names in another order."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # an extension's function
        return
    given = op.input_names()
    own = list(signature.parameters)[: len(given)]
    try:
        signature.bind(*given)
        if own == given or not {*given} <= {*signature.parameters}:
            return
    except TypeError:
        pass
    takes = f"{name} in {path.name} takes ({', '.join(signature.parameters)}), and the op gives ({', '.join(given)})"
    raise BuildFailure(f"{takes}; {adapter(path, name, function, op)}")


def suggest(path: Path, candidates: Iterable[tuple[str, Function]], op: Op) -> str:
    """For a file in which nothing has the op's name."""
    plain = [(name, function) for name, function in candidates if inspect.isfunction(function)]
    if not plain:
        return f"{path.name}:NAME picks any other"
    names = ", ".join(name for name, _ in plain[:8])
    return f"{path.name}:NAME picks any other ({names}). If its arguments differ, {adapter(path, *plain[-1], op)}"
