"""`patch`: our kernels in the norms and the loss of an existing model.

A norm keeps its identity and its class, and gets a `forward` of its own. So its parameters, hooks and state dict stay
as they are, and other libraries can still find it, shard it or change its class.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from workbench.nn.arguments import DTYPES, check_kernel
from workbench.nn.formulas import Formula, Rounding
from workbench.nn.model_loss import calls_a_loss_function, is_cross_entropy, model_loss
from workbench.nn.own_loss import own_loss, take_own_loss
from workbench.nn.probing import NoFormula, find_formula, looks_like_a_norm
from workbench.nn.routing import obstacle
from workbench.nn.torch_internals import REPLICATE, is_transformed

_USUAL = (nn.Parameter, type(None))


def _fits(parameter: Tensor | None, x: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> bool:
    return parameter is None or (parameter.shape == shape and parameter.dtype == dtype and parameter.device == x.device)


def _on_our_kernel(module: Any, x: Any, formula: Formula, kernel: str) -> Tensor | None:
    """None where it does not apply."""
    if not isinstance(x, Tensor) or (kernel == "auto" and not x.is_cuda):
        return None
    weight, bias = formula.parameters(module)
    if results := formula.shortcut(module, x, weight, bias, kernel):
        return results[0]
    is_usual = type(x) is Tensor and not x.is_nested and type(weight) in _USUAL and type(bias) in _USUAL
    if is_transformed() or (not is_usual and obstacle((x, weight, bias))):
        return None
    sizes, shape, dtype = x.shape, formula.shape, (x if weight is None else weight).dtype
    if len(sizes) not in formula.ranks:
        return None
    if shape and not (
        sizes[-len(shape) :] == shape and _fits(weight, x, shape, dtype) and _fits(bias, x, shape, dtype)
    ):
        return None
    device = "cuda" if x.is_cuda else "cpu"
    rounding = formula.roundings.get((x.dtype, dtype, device if torch.is_autocast_enabled(device) else None))
    return None if rounding is None else formula.compute(module, x, weight, bias, rounding, kernel)


def _forward(module: Any, *args: Any, **kwargs: Any) -> Any:
    """Another library may keep hold of this after `undo`, and so it asks the module whether it is still patched."""
    if (kernel := getattr(module, "workbench_kernel", None)) and len(args) == 1 and not kwargs:
        y = _on_our_kernel(module, args[0], module.workbench_formula, kernel)
        if y is not None:
            return y
    return type(module).forward(module, *args, **kwargs)


def _replicate(module: Any) -> Any:
    """Or a replica of nn.DataParallel would run the `forward` of its original."""
    replica = getattr(type(module), REPLICATE)(module)
    vars(replica)[_slot(replica)] = partial(_forward, replica)
    return replica


def _slot(module: Any) -> str:
    """Accelerate's hooks wrap `forward`, and keep the old one."""
    return "_old_forward" if "_old_forward" in vars(module) else "forward"


def _is_ours(function: Any, ours: Callable[..., Any]) -> bool:
    return isinstance(function, partial) and function.func is ours


def _has_a_foreign_forward(module: Any) -> bool:
    own = vars(module).get(_slot(module))
    return not (own is None or _is_ours(own, _forward) or getattr(own, "__func__", None) is type(module).forward)


def _formula_of(module: nn.Module) -> Formula:
    if _has_a_foreign_forward(module):
        raise NoFormula("another library has replaced its forward")
    return find_formula(module)


def set_kernel(module: Any, kernel: str | None) -> None:
    """None is the stock norm."""
    own, slot = vars(module), _slot(module)
    if kernel:
        own["workbench_formula"] = own.get("workbench_formula") or find_formula(module)
        own |= {"workbench_kernel": kernel, REPLICATE: partial(_replicate, module)}
        own[slot] = own[slot] if _has_a_foreign_forward(module) else partial(_forward, module)
        return
    for name in ("workbench_formula", "workbench_kernel", REPLICATE):
        own.pop(name, None)
    if _is_ours(own.get(slot), _forward):
        del own[slot]
        if slot != "forward":
            own[slot] = type(module).forward.__get__(module)


def _set_loss(module: Any, loss: Any) -> None:
    """None is the one that transformers picks."""
    vars(module).pop("_loss_function", None)
    if loss:
        module.loss_function = loss


@dataclass(frozen=True)
class Family:
    forward: Callable[[Any, Tensor], Tensor]
    rounding: str  # as --rounding names it
    eps_attribute: str


def family_of(module: nn.Module) -> Family | None:
    """How it computes, if it is an RMSNorm with a weight that our kernels take in every dtype."""
    try:
        formula = _formula_of(module) if looks_like_a_norm(module) else None
    except NoFormula:
        return None
    if formula is None or formula.is_centred or formula.weight != "weight" or not isinstance(formula.eps, str):
        return None
    roundings = [formula.roundings.get((dtype, dtype, None)) for dtype in DTYPES]
    if None in roundings:
        return None
    usual = "llama" if Rounding.LLAMA in roundings else "once"
    return Family(_forward, "gemma" if formula.weight_offset else usual, formula.eps)


@dataclass
class Patch:
    """What `patch` did, by each module's name in the model. As a context manager, it undoes that on leaving."""

    kernel: str
    replaced: dict[str, str] = field(default_factory=dict)  # the class of each norm
    skipped: dict[str, str] = field(default_factory=dict)  # that of each norm that was left alone
    _undos: list[Callable[[], None]] = field(default_factory=list, repr=False)
    reasons: dict[str, str] = field(default_factory=dict)  # why it was
    losses: dict[str, str] = field(default_factory=dict)  # the function that was replaced

    def undo(self) -> None:
        while self._undos:
            self._undos.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __str__(self) -> str:
        classes = ", ".join(dict.fromkeys(self.replaced.values())) or "none that patch knows"
        norms = f"{len(self.replaced)} norm{'s' * (len(self.replaced) != 1)} ({classes})"
        verb = "runs" if len(self.replaced) == 1 and not self.losses else "run"
        text = f"{norms}{' and the loss' * bool(self.losses)} {verb} on {self.kernel}"
        left = ", ".join(f"{kind} at {repr(name) if name else 'the top'}" for name, kind in self.skipped.items())
        return f"{text}; left alone: {left}" if left else text


def _patch_norm(name: str, module: nn.Module, result: Patch) -> None:
    try:
        formula = _formula_of(module)
    except NoFormula as reason:
        result.skipped[name], result.reasons[name] = type(module).__name__, str(reason)
        return
    result.replaced[name] = type(module).__name__
    result._undos.append(partial(set_kernel, module, vars(module).get("workbench_kernel")))
    vars(module).setdefault("workbench_formula", formula)
    set_kernel(module, result.kernel)


def _patch_loss(name: str, module: Any, result: Patch) -> None:
    current = module.loss_function
    if is_cross_entropy(stock := current.args[0] if _is_ours(current, model_loss) else current):
        result.losses[name] = stock.__name__
        result._undos.append(partial(_set_loss, module, vars(module).get("_loss_function")))
        _set_loss(module, partial(model_loss, stock, result.kernel))


def patch(model: nn.Module, kernel: str = "auto", *, only: Callable[[nn.Module], object] | None = None) -> Patch:
    """Makes the model's RMSNorms and LayerNorms, and a transformers model's loss, run on `kernel`.

    Each norm is probed for its formula and its rounding. A call that our kernels cannot take runs as it did before.

    Args:
        only: says of each module whether it may be changed.
    """
    check_kernel(kernel)
    result = Patch(kernel)
    for name, module in model.named_modules():
        if only and not only(module):
            continue
        if calls_a_loss_function(module):
            _patch_loss(name, module, result)
        elif loss := own_loss(module):
            result.losses[name] = loss
            result._undos.append(take_own_loss(module, kernel))
        elif looks_like_a_norm(module):
            _patch_norm(name, module, result)
    return result
