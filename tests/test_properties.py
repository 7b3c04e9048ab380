"""Seeded random shapes, strides and offsets, with NaN all around the values that may be read."""

from functools import partial

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import DEVICE, ON_GPU, assert_right, every_kernel, gradients, randn
from workbench import add_rms_norm, rms_norm


@st.composite
def layouts(draw):
    sizes = [*draw(st.lists(st.integers(1, 4), max_size=3)), draw(st.integers(1, 40) | st.sampled_from([64, 96, 259]))]
    order, strides, span = draw(st.permutations(range(len(sizes) - 1))), [1] * len(sizes), sizes[-1]
    for dimension in order:
        strides[dimension] = span + draw(st.sampled_from([0, 0, 1, 3, 8]))
        span = strides[dimension] * sizes[dimension]
    dtype = draw(st.sampled_from([torch.float32, torch.bfloat16, torch.float16]))
    return sizes, strides, span, draw(st.integers(0, 8)), dtype


def among_nan(sizes, strides, span, offset, dtype):
    storage = torch.full((offset + span + 16,), torch.nan, dtype=dtype, device=DEVICE)
    return storage.as_strided(sizes, strides, offset).copy_(randn(*sizes))


@every_kernel
@settings(max_examples=12 if ON_GPU else 25, derandomize=True, deadline=None, database=None)
@given(layouts())
def test_all_three_ops_on_any_layout(kernel, layout):
    sizes, _, _, offset, dtype = layout
    x, other = among_nan(*layout), among_nan(*layout)
    weight = among_nan(sizes[-1:], [1], sizes[-1], offset, dtype)
    assert_right(rms_norm(x, weight, kernel=kernel), x, weight)
    assert_right(add_rms_norm(x, other, weight, kernel=kernel), x, weight, op="add", residual=other)
    if len(sizes) > 1:
        assert_right(gradients(partial(rms_norm, kernel=kernel), x, weight, other), x, weight, op="backward", dy=other)
