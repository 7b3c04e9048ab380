"""What the built-in ops share: each works on the rows of a matrix, x, and has bounds that are proven."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from workbench.ops.description import Function, Op
from workbench.ops.inputs import Fixture, Inputs, seed_for
from workbench.ops.outline import FIXTURE_ROWS
from workbench.ops.shape import Shape, shapes
from workbench.ops.sizing import generator_for
from workbench.ops.tensors import CPU, META, as_tuple, count_bytes, cycled, is_real

Range = Callable[[Tensor, torch.dtype], Tensor]
_CHUNK_ELEMENTS = 1 << 20  # keeps host memory flat, and the temporaries in cache
_ROWS_FOR_A_BIAS = 96
# The four widest reach the code for wide rows. A block that loops over rows takes a dozen turns on the last two.
_SANITIZER_SHAPES = shapes("5x7 5x769 5x4096 5x4097 5x16384 5x70001 5x600000 5x600001 3200x4096 1600x8192")


def _real_activations(inputs: Inputs) -> list[str]:
    return [name for name, value in inputs.activations().items() if is_real(value)]


def _fill(x: Tensor, where: tuple[slice | int, slice | int], value: float) -> Tensor:
    x[where] = value
    return x


def _outliers(x: Tensor) -> Tensor:
    """A few channels far above the rest, as in trained models."""
    x[:, x.shape[1] // 3 :: 97] *= 200
    return x


# Each turns standard normal values into its own, and is there because some wrong kernel passes on all the others.
# No value comes near its dtype's largest, even doubled.
RANGES: dict[str, Range] = {
    "normal": lambda x, _: x,
    "tiny": lambda x, _: x * 1e-3,  # mean(x^2) is near eps
    "huge": lambda x, dtype: x.clamp(-4, 4) * (7e3 if dtype == torch.float16 else 1e9),  # x^2 overflows fp16
    "offset": lambda x, _: x + 10,  # variance and mean square differ
    "outliers": lambda x, _: _outliers(x),
    "spike_first": lambda x, _: _fill(x, (slice(None), 0), 3000),  # one column is nearly all of the sum
    "spike_last": lambda x, _: _fill(x, (slice(None), -1), -3000),
    "constant": lambda x, _: (x[:, :1] + 3).expand_as(x),  # rounding errors all lean one way
    "zero_rows": lambda x, _: cycled(x, [0, 1], 0),
    "mixed_scale": lambda x, _: cycled(x, [1e-3, 1e3, 1], 0),  # another row's scale is far off
    "nan_row": lambda x, _: _fill(x, (len(x) // 2, -1), float("nan")),  # it must stay in its row
}


@dataclass(frozen=True)
class Draw:
    """Seeded tensors for one fixture. A row op's `make_inputs` gets this, in place of a shape, a dtype and a device."""

    shape: Shape
    dtype: torch.dtype
    device: torch.device
    generator: torch.Generator
    values: Range

    def normal(self, *size: int) -> Tensor:
        where = META if self.device == META else self.generator.device
        return torch.randn(size, generator=self.generator, dtype=torch.float32, device=where)

    def activation(self, strided: bool = False) -> Tensor:
        """Strided, as the queries of a fused QKV projection: each token's are followed by half as many others."""
        matrix = self.values(self.normal(self.shape.rows, self.shape.width), self.dtype)
        tensor = matrix.to(self.device, self.dtype).contiguous().view(self.shape)
        heads = self.shape[-2]
        return torch.cat([tensor, tensor[:, : heads // 2]], dim=1)[:, :heads] if strided else tensor

    def weight(self) -> Tensor:
        """Of either sign and from 0.25 to about 3, so that no kernel passes by ignoring or misplacing it."""
        weight = self.normal(self.shape.width)
        return (0.75 * weight + 0.25 * weight.sign()).to(self.device, self.dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class RowOp(Op):
    make_inputs: Callable[[Draw], Sequence[Any]]  # type: ignore[assignment]
    outputs: Callable[[Inputs], Sequence[Tensor]]  # for each result, a tensor of its shape and dtype
    weights: tuple[str, ...] = ()  # the inputs that have an element for each column
    ranges: Mapping[str, Range] = field(default_factory=RANGES.copy)
    tall_range: str = "outliers"
    infinities: Mapping[str, Callable[[Tensor], Tensor]] = field(default_factory=dict)  # for the forward pass alone
    is_own_variant: Callable[[Function], bool] = lambda _: True

    def draw(
        self, shape: Shape, dtype: torch.dtype, device: torch.device, seed: int = 0, values: str = "normal"
    ) -> Inputs:
        generator = generator_for(shape.rows * shape.width, device, seed_for(seed, values, shape))
        made = self.make_inputs(Draw(shape, dtype, device, generator, self.ranges[values]))
        return self.named(made, shape, dtype, device).replace(weights=self.weights)

    def example_inputs(self) -> Inputs:
        return self.draw(Shape((1, 1)), torch.float32, CPU)

    def input_names(self) -> list[str]:
        return list(self.example_inputs().values)

    def fixtures(self, shape: Shape, dtype: torch.dtype, device: torch.device, seed: int) -> Iterator[Fixture]:
        """Every range of values at one width, and then the same x with each weight and number changed in turn."""
        few = Shape((FIXTURE_ROWS, shape.width))
        if plain := self.plain_fixture(shape, dtype, device, seed):
            yield from self._unusual(plain.inputs)
            yield Fixture(f"normal 1x{shape.width}", self.draw(shape.with_size(0, 1), dtype, device, seed))
        if plain and dtype.itemsize == 2:
            many = shape.with_size(0, min(shape.rows, _ROWS_FOR_A_BIAS))

            def redraw(another: int) -> Inputs:
                inputs = self.draw(many, dtype, device, seed + another)
                return inputs.with_rows_scaled(_real_activations(inputs), seed + another)

            yield Fixture(f"scaled_rows {many}", redraw(0), redraw=redraw)
        for values in reversed(list(self.ranges)):
            inputs = self.draw(few, dtype, device, seed, values)
            yield Fixture(f"{values} {few}", inputs)
        for name, value in inputs.values.items():
            if name in self.weights or isinstance(value, float):
                inputs = inputs.updated({name: -1.5 * value.flip(0) if name in self.weights else value + 0.25})
                yield Fixture(f"{values} {few}, then a new {name}", inputs, probes_state=True)
        if shape.rows > FIXTURE_ROWS:
            # Some errors, such as a scale rounded to 16 bits, pass the tolerance only in the odd unlucky row.
            yield Fixture(f"{self.tall_range} {shape}", self.draw(shape, dtype, device, seed, self.tall_range))

    def plain_fixture(self, shape: Shape, dtype: torch.dtype, device: torch.device, seed: int) -> Fixture | None:
        few = Shape((FIXTURE_ROWS, shape.width))
        return Fixture(f"normal {few}", self.draw(few, dtype, device, seed)) if shape.rows > FIXTURE_ROWS else None

    def _unusual(self, plain: Inputs) -> Iterator[Fixture]:
        """One input at a time, as each range of values goes into all of them at once."""
        activations, shape = _real_activations(plain), plain.shape
        for name in activations if len(activations) > 1 else ():
            zeroed = cycled(plain.values[name], [0, 1], 0)
            yield Fixture(f"zeros_and_nan_in_{name} {shape}", plain.updated({name: _fill(zeroed, (1, 0), torch.nan)}))
        for name in self.weights:
            yield Fixture(
                f"uneven_{name} {shape}", plain.updated({name: cycled(plain.values[name], [1, 0, 64, 1 / 64], 0)})
            )
        if numbers := {name: value * 1e-6 for name, value in plain.values.items() if isinstance(value, float)}:
            yield Fixture(f"tiny_{'_and_'.join(numbers)} {shape}", plain.scaled(1e-3).updated(numbers))
        for name, change in self.infinities.items():
            changed = {each: change(plain.values[each].clone()) for each in activations}
            yield Fixture(f"{name} {shape}", plain.updated(changed), is_differentiable=False)

    def extreme_fixtures(self, shape: Shape, dtype: torch.dtype, device: torch.device, seed: int) -> Iterator[Fixture]:
        for values in (each for each in ("spike_last", "normal") if each in self.ranges):
            yield Fixture(f"{values} {shape}", self.draw(shape, dtype, device, seed, values))

    def ladder(self, shape: Shape, dtype: torch.dtype) -> list[Shape]:
        least = self.emulated_shape(shape, dtype)
        halves = (shape.with_size(0, shape[0] >> shift) for shift in reversed(range(shape[0].bit_length())))
        return [least, *(each for each in halves if each[0] > least[0])]

    def emulated_shape(self, shape: Shape, dtype: torch.dtype) -> Shape:
        """The same width, and fewer rows."""
        rows, inner = max(2, min(64, (1 << 17) // shape.width)), shape.rows // shape[0]
        return shape.with_size(0, min(shape[0], max(2, rows // inner)))

    def sanitizer_shapes(self, shape: Shape, dtype: torch.dtype) -> list[Shape]:
        return [Shape((FIXTURE_ROWS, shape.width))]

    def standard_sanitizer_shapes(self, dtype: torch.dtype) -> list[Shape]:
        return list(_SANITIZER_SHAPES)

    def last_rows(self, inputs: Inputs) -> Inputs | None:
        if len(inputs.shape) != 2 or inputs.shape.rows <= FIXTURE_ROWS:
            return None
        last = inputs.updated({name: rows[-FIXTURE_ROWS:] for name, rows in inputs.activations().items()})
        return last.replace(shape=inputs.shape.with_size(0, FIXTURE_ROWS))

    def is_quick(self, inputs: Inputs) -> bool:
        return inputs.shape[0] <= FIXTURE_ROWS

    def blank_outputs(self, inputs: Inputs) -> list[Tensor]:
        tracked = any(tensor.requires_grad for tensor in inputs.tensors().values())
        return [torch.empty(y.shape, dtype=y.dtype, device=META, requires_grad=tracked) for y in self.outputs(inputs)]

    def memory(self, shape: Shape, dtype: torch.dtype) -> tuple[int, int]:
        # From two tiny rows, as the meta device takes seconds to start.
        rows = [self.draw(Shape((1, width)), dtype, CPU) for width in (1, 2)]
        first, second = (count_bytes([*row.activations().values(), *self.outputs(row)]) for row in rows)
        call = shape.rows * (first + (second - first) * (shape.width - 1))
        return call, 6 * call + 16 * shape.rows * shape.width  # the validator's copies, and FP64 values and bounds

    def count_operations(self, inputs: Inputs) -> int:
        return 0

    def adapt(self, function: Function) -> Function:
        """Gives it contiguous matrices. On a strided view the copy is part of its time, as in a model."""

        def call(x: Tensor, *others: Any) -> Any:
            if x.dim() == 2:
                return function(x, *others)
            rows = [t.reshape(-1, x.shape[-1]).contiguous() if getattr(t, "ndim", 0) > 2 else t for t in (x, *others)]
            results = tuple(result.view(x.shape) for result in as_tuple(function(*rows)))
            return results if len(results) > 1 else results[0]

        return call

    def accepts(self, variant: Function) -> bool:
        return self.is_own_variant(variant)

    def c_sizes(self, inputs: Inputs) -> Sequence[int]:
        return inputs.shape.rows, inputs.shape.width

    def counted_inputs(self, inputs: Inputs) -> Collection[Tensor]:
        """A weight is a row's worth, which a model's next call finds in the cache as well."""
        return inputs.activations().values()


def in_fp64(
    formula: Callable[[Inputs], dict[str, Tensor]], inputs: Inputs, summed: Collection[str] = ()
) -> dict[str, Tensor]:
    """Runs `formula` on the CPU in FP64, a few rows at a time, and returns its quantities on the inputs' device.

    Those named in `summed` are added up over the rows. The others have x's leading dimensions.
    """

    def fetch(tensor: Tensor) -> Tensor:
        return tensor.cpu().double() if is_real(tensor) else tensor.cpu()

    shape, exact = inputs.shape, dict[str, Tensor]()
    matrices = {name: tensor.flatten(0, len(shape) - 2) for name, tensor in inputs.activations().items()}
    weights = {name: fetch(tensor) for name, tensor in inputs.tensors().items() if name not in matrices}
    step = max(1, _CHUNK_ELEMENTS // shape.width)
    for first in range(0, shape.rows, step):
        chunk = {name: fetch(matrix[first : first + step]) for name, matrix in matrices.items()}
        for name, value in formula(inputs.updated(weights | chunk)).items():
            if name in summed:
                exact[name] = exact[name] + value if first else value
                continue
            if not first:
                exact[name] = value.new_empty((shape.rows, *value.shape[1:]), device=inputs.device)
            exact[name][first : first + step] = value
    return {
        name: value.to(inputs.device) if name in summed else value.view(*shape[:-1], *value.shape[1:])
        for name, value in exact.items()
    }
