"""Seeded inputs. Each range of values is there because some wrong kernel passes on all the others."""

import zlib
from collections.abc import Callable

import torch
from torch import Tensor

from workbench.ops.op import DTYPES, Inputs, Op
from workbench.ops.shapes import Shape

_LARGEST_ON_CPU = 1 << 22  # smaller inputs are the same on every machine; larger ones are drawn on the GPU


def _scale(x: Tensor, factors: list[float]) -> Tensor:
    return x * x.new_tensor(factors).repeat(len(x))[: len(x), None]


def _fill(x: Tensor, where: tuple[slice | int, slice | int], value: float) -> Tensor:
    x[where] = value
    return x


def _outliers(x: Tensor) -> Tensor:
    """A few channels far above the rest, as in trained models."""
    x[:, x.shape[1] // 3 :: 97] *= 200
    return x


# Each turns standard normal values into its own. No value comes near its dtype's largest, even doubled.
RANGES: dict[str, Callable[[Tensor, torch.dtype], Tensor]] = {
    "normal": lambda x, _: x,
    "tiny": lambda x, _: x * 1e-3,  # mean(x^2) is near eps
    "huge": lambda x, dtype: x.clamp(-4, 4) * (7e3 if dtype == torch.float16 else 1e9),  # x^2 overflows fp16
    "offset": lambda x, _: x + 10,  # variance and mean square differ
    "outliers": lambda x, _: _outliers(x),
    "spike_first": lambda x, _: _fill(x, (slice(None), 0), 3000),  # one column is nearly all of the sum
    "spike_last": lambda x, _: _fill(x, (slice(None), -1), -3000),
    "constant": lambda x, _: (x[:, :1] + 3).expand_as(x),  # rounding errors all lean one way
    "zero_rows": lambda x, _: _scale(x, [0, 1]),
    "mixed_scale": lambda x, _: _scale(x, [1e-3, 1e3, 1]),  # another row's scale is far off
    "nan_row": lambda x, _: _fill(x, (len(x) // 2, -1), float("nan")),  # it must stay in its row
}


def _generator(name: str, seed: int, shape: Shape, device: torch.device) -> torch.Generator:
    where = device if shape.rows * shape.width > _LARGEST_ON_CPU else "cpu"
    return torch.Generator(where).manual_seed(zlib.crc32(f"{seed} {name} {shape}".encode()))


def _normal(generator: torch.Generator, *size: int) -> Tensor:
    return torch.randn(size, generator=generator, dtype=torch.float32, device=generator.device)


def _as_heads(tensor: Tensor, heads: int, strided: bool) -> Tensor:
    """[tokens, heads, width]. Strided, each token's queries are followed by half as many keys and values."""
    tensor = tensor.unflatten(0, (-1, heads))
    return torch.cat([tensor, tensor[:, : heads // 2]], dim=1)[:, :heads] if strided else tensor


def make_weight(generator: torch.Generator, width: int) -> Tensor:
    """Of either sign and from 0.25 to about 3, so that no kernel passes by ignoring or misplacing it."""
    weight = _normal(generator, width)
    return 0.75 * weight + 0.25 * weight.sign()


def make_inputs(op: Op, values: str, shape: Shape, dtype: str, eps: float, seed: int, device: torch.device) -> Inputs:
    generator = _generator(values, seed, shape, device)
    rows = {}
    for name, role in op.inputs.items():
        tensor = _normal(generator, shape.rows, shape.width)
        if role == "activation":
            tensor = RANGES[values](tensor, DTYPES[dtype])
        tensor = tensor.to(device, DTYPES[dtype]).contiguous()
        rows[name] = _as_heads(tensor, shape.heads, strided=name == "x") if shape.heads else tensor
    return Inputs(rows, make_weight(generator, shape.width).to(device, DTYPES[dtype]), eps)
