"""Ops that have an x, a weight and an eps, and that give their FP64 reference and its tolerance as two functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from workbench.explaining.facts import Question
from workbench.ops import find_op
from workbench.ops.answer import Answer, Expected
from workbench.ops.description import Call, Function
from workbench.ops.inputs import Fixture
from workbench.ops.inputs import Inputs as AnyInputs
from workbench.ops.outline import fixture_shape
from workbench.ops.rms_norm import add, backward, forward
from workbench.ops.rows import RANGES, Draw, RowOp, in_fp64
from workbench.ops.shape import Shape
from workbench.ops.tensors import DTYPES, META, default_device, flat
from workbench.validation.trial import Trial
from workbench.validation.trials import prepare
from workbench.validation.verdict import Check

Quantities = Mapping[str, Tensor]


class Inputs(AnyInputs):
    def __init__(self, rows: Mapping[str, Tensor], weight: Tensor, eps: float) -> None:
        x = rows["x"]
        super().__init__({**rows, "weight": weight, "eps": eps}, Shape(x.shape), x.dtype, ("weight",))

    @property
    def rows(self) -> dict[str, Tensor]:
        return self.activations()

    def map_rows(self, function: Callable[[Tensor], Tensor]) -> "Inputs":
        return Inputs({name: function(tensor) for name, tensor in self.rows.items()}, self.weight, self.eps)


def _old(given: AnyInputs) -> Inputs:
    return Inputs(given.activations(), given.weight, given.eps)


class Op(RowOp):
    inputs: Mapping[str, str]
    activations: int
    expect: Callable[[Quantities, Tensor, torch.dtype], dict[str, Expected]]
    _bind: Callable[[Function, Inputs], Call]

    def __init__(
        self,
        entry_point: str,
        inputs: Mapping[str, str],
        activations: int,
        reference: Callable[[Inputs, torch.dtype], dict[str, Tensor]],
        expect: Callable[[Quantities, Tensor, torch.dtype], dict[str, Expected]],
        bind: Callable[[Function, Inputs], Call],
        floor: Callable[[Inputs], Tensor],
    ) -> None:
        super().__init__(
            reference,
            make_inputs=self._make_inputs,
            name=entry_point,
            floor=lambda given: floor(_old(given)),
            traffic=lambda given: activations * given.x.numel() * given.x.element_size(),
            outputs=lambda given: [given.x],
            weights=("weight",),
        )
        vars(self).update(inputs=inputs, activations=activations, expect=expect, _bind=bind)

    def _make_inputs(self, draw: Draw) -> list[Any]:
        plain = replace(draw, values=RANGES["normal"])
        rows = [
            (draw if role == "activation" else plain).activation(strided=len(draw.shape) == 3 and name == "x")
            for name, role in self.inputs.items()
        ]
        return [*rows, draw.weight(), 0.0]

    def named(self, arguments: Sequence[Any], shape: Shape, dtype: torch.dtype, device: torch.device) -> Inputs:
        return Inputs(dict(zip(self.inputs, arguments, strict=False)), *arguments[-2:])

    def bind(self, function: Function, given: AnyInputs, untimed: list[Any] | None = None) -> Call:
        return self._bind(function, _old(given))

    def answer(self, given: AnyInputs, seconds: float = 0.0) -> Answer:
        """The factor is `weight + weight_offset`, where the inputs have one."""
        weight = given.weight.double() + given.values.get("weight_offset", 0.0)

        def formula(rows: AnyInputs) -> dict[str, Tensor]:
            return dict(self.reference(Inputs(rows.activations(), weight.cpu(), rows.eps), given.dtype))

        matrices = given.updated({name: each.reshape(-1, len(weight)) for name, each in given.activations().items()})
        first = _old(matrices).map_rows(lambda tensor: tensor[:1].cpu().double())
        summed = [name for name, value in formula(first).items() if value.dim() == 1]
        exact = in_fp64(formula, matrices.replace(shape=Shape(matrices.x.shape)), summed)
        exact = {name: value if name in summed else value.view(given.x.shape) for name, value in exact.items()}
        return Answer(self.expect(exact, weight, given.dtype))


def forward_reference(inputs: Inputs, dtype: torch.dtype) -> dict[str, Tensor]:
    return {"y": forward.rms_norm(inputs.x, inputs.weight, inputs.eps)}


def forward_expect(exact: Quantities, weight: Tensor, dtype: torch.dtype) -> dict[str, Expected]:
    return {"y": forward.bound(exact["y"], weight, dtype)}


def add_reference(inputs: Inputs, dtype: torch.dtype) -> dict[str, Tensor]:
    return add.terms(inputs.replace(dtype=dtype), inputs.weight)


def add_expect(exact: Quantities, weight: Tensor, dtype: torch.dtype) -> dict[str, Expected]:
    return add.bound(exact, weight, dtype)


def backward_reference(inputs: Inputs, dtype: torch.dtype) -> dict[str, Tensor]:
    return backward.terms(inputs.x, inputs.dy, inputs.weight, inputs.eps, dtype)


def backward_expect(exact: Quantities, weight: Tensor, dtype: torch.dtype) -> dict[str, Expected]:
    return backward.bound(exact, dtype)


def bind(rms_norm: Function, inputs: Inputs) -> Call:
    return find_op("backward").bind(rms_norm, inputs)


def _bind_forward(function: Function, inputs: Inputs) -> Call:
    return find_op("forward").bind(function, inputs)


def _copy(times: int) -> Callable[[Inputs], Tensor]:
    return lambda inputs: flat(inputs.x, times).clone()


_X = {"x": "activation"}
FORWARD = Op("rms_norm", _X, 2, forward_reference, forward_expect, _bind_forward, _copy(1))
ADD = Op("add_rms_norm", _X | {"residual": "activation"}, 4, add_reference, add_expect, _bind_forward, _copy(2))
BACKWARD = Op(
    "rms_norm", _X | {"dy": "gradient"}, 3, backward_reference, backward_expect, bind, lambda i: flat(i.dy) + flat(i.x)
)


def get_op(name: str) -> Op:
    return {"forward": FORWARD, "backward": BACKWARD, "add": ADD}[name]


def make_weight(generator: torch.Generator, width: int) -> Tensor:
    return Draw(Shape((1, width)), torch.float32, generator.device, generator, RANGES["normal"]).weight()


def make_inputs(op: Op, values: str, shape: Shape, dtype: str, eps: float, seed: int, device: torch.device) -> Inputs:
    return _old(op.draw(shape, DTYPES[dtype], device, seed, values).updated({"eps": eps}))


def blank_inputs(question: Question) -> Inputs:
    device = default_device() if question.target.card else META
    return make_inputs(get_op(question.op), "normal", question.shape, question.dtype, 1e-6, 0, device)


def make_trial(op: Op, name: str, inputs: AnyInputs, weight_offset: float = 0.0, check: str = "values") -> Trial:
    trial = prepare(op, Fixture(name, inputs.updated({"weight_offset": weight_offset})))
    assert trial is not None
    return replace(trial, inputs=_old(inputs), check=Check(check))


def fixture_trials(
    op: Op, width: int, dtype: str, eps: float, seed: int, weight_offset: float, device: torch.device, tall: bool
) -> list[Trial]:
    trials = []
    for fixture in op.fixtures(fixture_shape(width, tall), DTYPES[dtype], device, seed):
        own = fixture.inputs.updated({"eps": eps + fixture.inputs.eps})  # they were drawn with an eps of 0
        trials.append(make_trial(op, fixture.name, own, weight_offset, "state" if fixture.probes_state else "values"))
    return trials
