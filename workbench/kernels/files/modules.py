"""A `ModelNew`, which is built as the op's `Model` is, and so has the same weights under whatever names."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from workbench.kernels.kernel import CannotRedraw, Function
from workbench.ops.files.modules import ModuleOp
from workbench.ops.inputs import Inputs
from workbench.torch_internals import Observer, Operator, tree_leaves


@dataclass(frozen=True)
class _Twin:
    """Where ModelNew keeps one of Model's tensors."""

    name: str
    lay_out: Callable[[Tensor], Tensor]


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    """Its parameters, its buffers, and those that are plain attributes."""
    found: dict[str, Tensor] = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    for prefix, module in model.named_modules():
        plain = {name: value for name, value in vars(module).items() if isinstance(value, Tensor)}
        found |= {f"{prefix}.{name}".removeprefix("."): value for name, value in plain.items()}
    return {name: tensor for name, tensor in found.items() if tensor.is_floating_point()}


def _layouts(original: Tensor, other: Tensor) -> Iterator[Callable[[Tensor], Tensor]]:
    if original.numel() == other.numel() and (original.dtype, original.device) == (other.dtype, other.device):
        yield lambda tensor: tensor.reshape(other.shape)
        if original.dim() == 2:
            yield lambda tensor: tensor.T.contiguous().view(other.shape)


def _find_twins(originals: Mapping[str, Tensor], others: Mapping[str, Tensor]) -> dict[str, _Twin]:
    """By value. Ones and zeros are alike, so among equals the same name goes first, and then the order."""
    twins: dict[str, _Twin] = {}
    affinities: list[Callable[[str, str], bool]] = [
        lambda a, b: a == b,
        lambda a, b: a.rpartition(".")[2] == b.rpartition(".")[2],
        lambda a, b: True,
    ]
    for are_akin in affinities:
        for name, original in originals.items():
            taken = {twin.name for twin in twins.values()}
            candidates = (
                _Twin(other, lay_out)
                for other, tensor in others.items()
                if name not in twins and other not in taken and are_akin(name, other)
                for lay_out in _layouts(original, tensor)
                if original.is_meta or torch.equal(lay_out(original), tensor)
            )
            if twin := next(candidates, None):
                twins[name] = twin
    return twins


class _Lineage(Observer):
    """Which memory has been computed from which, or together with it, while a model was built."""

    def __init__(self) -> None:
        super().__init__()
        self._families: dict[object, set[object]] = {}

    def observe(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        tensors = (each for each in tree_leaves((args, kwargs, result)) if isinstance(each, Tensor))
        members: list[object] = [each.untyped_storage() for each in tensors if each.layout == torch.strided]
        # Values that are drawn, or that come from outside PyTorch, may be weights in another form.
        is_opaque = torch.Tag.nondeterministic_seeded in operator.tags or "lift_fresh" in str(operator)
        members += [_Lineage] * (is_opaque and getattr(result, "numel", lambda: 0)() > 1)
        family = set(members).union(*(self._families.get(each, ()) for each in members))
        self._families |= dict.fromkeys(family, family)
        return result

    def _family(self, tensor: Tensor) -> set[object]:
        return self._families.get(tensor.untyped_storage(), {_Lineage})

    def is_constant(self, tensor: Tensor, twins: Collection[Tensor]) -> bool:
        """As a scratch buffer is."""
        return self._family(tensor).isdisjoint({_Lineage, *(each.untyped_storage() for each in twins)})

    def sources(self, tensor: Tensor, twins: Mapping[str, Tensor]) -> set[str]:
        """Those of these that it stems from."""
        return {name for name, twin in twins.items() if twin.untyped_storage() in self._family(tensor)}


class ModuleKernel:
    def __init__(self, op: ModuleOp, kind: type) -> None:
        self._op, self._kind = op, kind
        self._kept: dict[tuple[object, ...], Function] = {}

    def _build(self, inputs: Inputs) -> tuple[nn.Module, dict[str, _Twin]]:
        """The model, and the twin of each of Model's tensors."""
        about = inputs.shape, inputs.dtype, inputs.device
        lineage, as_made = _Lineage(), dict[str, Tensor]()

        def make(*arguments: Any) -> nn.Module:
            with lineage if inputs.redrawn else nullcontext():
                model: nn.Module = self._kind(*arguments)
            as_made.update({name: each.detach() for name, each in _tensors(model).items()})  # before they are moved
            return model

        usual, model = _tensors(self._op.build(self._op.module.Model, *about)), self._op.build(make, *about)
        twins = _find_twins(usual, _tensors(model))
        if inputs.redrawn:
            given = {name.removeprefix("self."): inputs.values[name] for name in inputs.weights}
            changed = {name for name, weight in given.items() if not torch.equal(weight, usual[name])}
            made = {name: as_made[twin.name] for name, twin in twins.items()}
            copies = list(made.values())
            if len(twins) < len(usual):  # it keeps some in another form, and any parameter may be that
                copies += [as_made[name] for name, _ in model.named_parameters() if name in as_made]
            for name in sorted(as_made.keys() - {twin.name for twin in twins.values()}):
                sources = lineage.sources(as_made[name], made) or usual.keys()
                if changed & sources and not lineage.is_constant(as_made[name], copies):
                    raise CannotRedraw(f"its parameters cannot be drawn again, as {name} may depend on them")
        return model, twins

    def specialize(self, inputs: Inputs) -> Function:
        self._op.sizes.assign(inputs.shape)  # a model may read them as globals
        if inputs.redrawn:  # a new one, as a model may keep what it derives from its weights in its first call
            return self._as_function(inputs)
        if (key := self._op.model_key(inputs.shape, inputs.dtype, inputs.device)) not in self._kept:
            self._kept[key] = self._as_function(inputs)
        return self._kept[key]

    def _as_function(self, inputs: Inputs) -> Function:
        model, twins = self._build(inputs)
        names, count = [name.removeprefix("self.") for name in inputs.weights], len(inputs.values) - len(inputs.weights)

        def as_its_own(weights: tuple[Tensor, ...]) -> dict[str, Tensor]:
            pairs = zip(names, weights, strict=True)
            return {twins[name].name: twins[name].lay_out(weight) for name, weight in pairs if name in twins}

        if inputs.redrawn and names:
            tensors = _tensors(model)
            for name, weight in as_its_own(tuple(inputs.values[name] for name in inputs.weights)).items():
                tensors[name].data.copy_(weight)

        def call(*arguments: Any) -> Any:
            if any(weight.requires_grad for weight in arguments[count:]):
                return functional_call(model, as_its_own(arguments[count:]), arguments[:count])
            # What a model has derived from its weights may still want a gradient, and `out=` would refuse that.
            with torch.set_grad_enabled(any(getattr(each, "requires_grad", False) for each in arguments[:count])):
                return model(*arguments[:count])

        return call
