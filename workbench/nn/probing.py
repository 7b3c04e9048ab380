"""Finds a module's formula by calling it on a few inputs.

What is called is a stand-in with parameters of its own on the CPU. So the module may be anywhere, or sharded.
"""

import functools
import itertools
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from workbench.nn.arguments import DTYPES
from workbench.nn.formulas import Formula, Rounding, Setting
from workbench.nn.torch_internals import with_values, without_values

_LEADING = ((6,), (2, 3), (2, 2, 3), (2, 2, 2, 3))  # a module may treat each rank in its own way
_SCALES = (1.0, 1e-3, 1e3, 1e-6, 30.0, 1e-2)  # of rows; the small ones show eps, and the large ones a clamp
_USUAL_EPS = (1e-5, 1e-6, 1e-7, 1e-8, 1e-12)
_EPS, _EPS_TYPES = re.compile(r"(?i)(?<!st)eps"), (float, int, type(None))  # and not `steps`
_ANY_WIDTH = (96, 50)
_MOST_ELEMENTS = 1 << 20  # of a row
_LEAST_ALIKE = 0.98  # of a 16-bit result's elements. Another rounding changes about a quarter.
_OF_ANY_MODULE = frozenset(vars(nn.Module())) | {"forward", "_old_forward", "_hf_hook"}
_ADDED_BY_PYTORCH = ("torch.distributed", "torch.nn.utils")  # to the class of a sharded or parametrized module


class NoFormula(Exception):
    """Says why."""


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | torch.dtype)


def _eps_names(attributes: dict[str, Any]) -> list[str]:
    return [name for name, value in attributes.items() if _EPS.search(name) and isinstance(value, _EPS_TYPES)]


def looks_like_a_norm(module: nn.Module) -> bool:
    """Nothing else is called, as it might have effects of its own."""
    if isinstance(module, torch.jit.ScriptModule):
        return False
    is_named = any("norm" in base.__name__.lower() for base in type(module).__mro__[:-2])
    is_leaf = dict(module.named_children()).keys() <= {"parametrizations"}
    return is_named or (is_leaf and bool(_eps_names(vars(module))))


@dataclass(frozen=True)
class _Subject:
    """All that a module's behaviour can depend on."""

    kind: type[nn.Module]
    attributes: dict[str, Any]
    shapes: dict[str, tuple[int, ...]]  # of its parameters and buffers

    @classmethod
    def of(cls, module: nn.Module) -> "_Subject":
        children: dict[str, Any] = dict(module.named_children())
        names = [*children.pop("parametrizations", ())]
        if type(module).forward.__module__.startswith("workbench.nn."):
            raise NoFormula("it is ours already, and has its own `kernel`")
        if children:
            raise NoFormula("it holds other modules")
        own = {name: value for name, value in vars(module).items() if name not in _OF_ANY_MODULE}
        own.update([*vars(module)["_parameters"].items(), *vars(module)["_buffers"].items()])
        own.update({name: getattr(module, name) for name in names})
        tensors = {name: own.pop(name) for name, value in list(own.items()) if isinstance(value, Tensor)}
        if any(map(nn.parameter.is_lazy, tensors.values())):
            raise NoFormula("its parameters have not been made yet")
        # ZeRO's third stage keeps a parameter empty between its uses.
        shapes = {name: tuple(getattr(tensor, "ds_shape", tensor.shape)) for name, tensor in tensors.items()}
        kind = next(base for base in type(module).__mro__ if not base.__module__.startswith(_ADDED_BY_PYTORCH))
        return cls(kind, {name: value for name, value in own.items() if "workbench" not in name}, shapes)

    def stand_in(self, dtype: torch.dtype, device: str = "cpu", **changed: Any) -> Any:
        module = object.__new__(self.kind)
        nn.Module.__init__(module)
        vars(module).update(self.attributes | changed)
        for name, shape in self.shapes.items():
            # Not by setattr, which Accelerate may have told to put parameters on the meta device.
            vars(module)["_parameters"][name] = nn.Parameter((1 + 0.3 * torch.randn(shape, device=device)).to(dtype))
        return module


def _rows(leading: tuple[int, ...], shape: tuple[int, ...], scales: tuple[float, ...] = _SCALES) -> Tensor:
    count = math.prod(leading)
    sizes = torch.tensor([*itertools.islice(itertools.cycle(scales), count)], dtype=torch.float32)
    return ((torch.randn(count, math.prod(shape), dtype=torch.float32) + 0.5) * sizes[:, None]).view(*leading, *shape)


def _ours(formula: Formula, module: Any, x: Tensor, rounding: Rounding) -> Tensor:
    return formula.compute(module, x, *formula.parameters(module), rounding, "torch")


def _holds(formula: Formula, module: Any, x: Tensor) -> bool:
    """In fp32, for the result and for each gradient."""
    leaves, dy, given = [x.requires_grad_(), *module.parameters()], torch.randn_like(x), x.clone()
    try:
        theirs, ours = module.forward(given), _ours(formula, module, x, Rounding.ONCE)
        if theirs.shape != x.shape or not torch.equal(given, x) or not torch.allclose(theirs, ours, 1e-4, 1e-5):
            return False
        pairs = zip(*(torch.autograd.grad(y, leaves, dy) for y in (theirs, ours)), strict=True)
        return all((a - b).abs().le(1e-3 * b.abs().amax(-1, keepdim=True)).all() for a, b in pairs)
    except Exception:
        return False


def _candidates(subject: _Subject) -> Iterator[Formula]:
    shapes, given = set(subject.shapes.values()), subject.attributes.get("normalized_shape")
    if len(subject.shapes) > 2 or len(shapes) > 1 or () in shapes:
        raise NoFormula("it has other tensors than a weight and a bias")
    shape = shapes.pop() if shapes else tuple(given) if isinstance(given, tuple | list) else None
    if shape and math.prod(shape) > _MOST_ELEMENTS:
        raise NoFormula(f"its rows have over {_MOST_ELEMENTS} elements")
    epsilons: list[str | float] = [*_eps_names(subject.attributes), *_USUAL_EPS]
    for order, eps in itertools.product(itertools.permutations(subject.shapes), epsilons):
        weight, bias = (*order, None, None)[:2]
        for is_centred, offset in itertools.product((False, True) if bias is None else (True,), (0.0, 1.0)):
            yield Formula(is_centred, shape, weight, bias, eps, offset)


def _ranks(formula: Formula, subject: _Subject) -> Iterator[int]:
    """Those at which it holds: in training and not, and with another eps, which may be set at any time."""
    others: dict[str, Any] = {formula.eps: 0.01} if isinstance(formula.eps, str) else {}
    modules = subject.stand_in(torch.float32).train(), subject.stand_in(torch.float32, **others).eval()
    shapes = [formula.shape] if formula.shape else [(width,) for width in _ANY_WIDTH]
    for leading in _LEADING:
        if all(_holds(formula, module, _rows(leading, shape)) for module in modules for shape in shapes):
            yield len(leading) + len(shapes[0])


def _rounding(formula: Formula, module: Any, x: Tensor) -> Rounding | None:
    """The one that gives the most of its bits, if that is nearly all."""
    try:
        theirs = module.forward(x)
    except Exception:
        return None

    def share_alike(rounding: Rounding) -> float:
        ours = _ours(formula, module, x, rounding)
        return float(torch.isclose(ours, theirs, 1e-5, 1e-6).float().mean()) if ours.dtype == theirs.dtype else 0.0

    fits_llama = not formula.is_centred and all(each.dtype == x.dtype for each in module.parameters())
    shares = {each: share_alike(each) for each in Rounding if each != Rounding.LLAMA or fits_llama}
    # The earlier ones are the faster.
    best = max(shares.values())
    return next(each for each in shares if shares[each] >= best - 0.005) if best >= _LEAST_ALIKE else None


def _dtype_under_autocast(subject: _Subject, x: Tensor, dtype: torch.dtype, device: str) -> Any:
    """Of the result. Autocast has other rules on a GPU, and there may be none here."""
    was = torch.is_autocast_enabled(device)
    torch.set_autocast_enabled(device, True)
    try:
        with suppress(Exception), without_values():
            return subject.stand_in(dtype, device).forward(torch.empty(x.shape, dtype=x.dtype, device=device)).dtype
    finally:
        torch.set_autocast_enabled(device, was)
    return None


def _roundings(formula: Formula, subject: _Subject) -> Iterator[tuple[Setting, Rounding]]:
    shape = formula.shape or _ANY_WIDTH[:1]
    leading = (*[1] * (formula.ranks[0] - len(shape) - 1), max(4, 4096 // math.prod(shape)))
    for dtype, own in itertools.product(DTYPES, DTYPES):
        module, x = subject.stand_in(own), _rows(leading, shape, (1.0, 0.02, 3.0)).to(dtype)
        if (own != dtype and not subject.shapes) or (rounding := _rounding(formula, module, x)) is None:
            continue
        yield (dtype, own, None), rounding
        usual = _ours(formula, module, x, rounding).dtype
        for device in ("cpu", "cuda"):
            result = _dtype_under_autocast(subject, x, own, device)
            if result == usual:
                yield (dtype, own, device), rounding
            elif result == torch.float32:
                yield (dtype, own, device), Rounding.NEVER


def _probe(subject: _Subject) -> Formula | str:
    candidates = list(_candidates(subject))
    with with_values(), torch.random.fork_rng([]), torch.device("cpu"), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(0)
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            for formula in candidates:
                # On a matrix alone, a norm over channels would pass for one over the last dimension.
                if max(ranks := tuple(_ranks(formula, subject)), default=0) > len(formula.shape or [0]) + 1:
                    with torch.no_grad():
                        formula = replace(formula, ranks=ranks)
                        return replace(formula, roundings=dict(_roundings(formula, subject)))
    return "it is no RMSNorm or LayerNorm of x's last dimensions"


@functools.cache
def _place_for(key: tuple[object, ...]) -> list[Formula | str]:
    return []


def find_formula(module: nn.Module) -> Formula:
    """Raises NoFormula. Modules that are alike, as a model's layers are, are probed once."""
    subject = _Subject.of(module)
    key: Any = subject.kind, subject.kind.forward, repr((subject.attributes, subject.shapes))
    place = _place_for(key) if all(map(_is_plain, subject.attributes.values())) else []
    if not place:
        place.append(_probe(subject))
    if isinstance(place[0], str):
        raise NoFormula(place[0])
    return place[0]
