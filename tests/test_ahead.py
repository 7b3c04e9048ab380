import ctypes

import numpy as np
import pytest

from tests.kernels.catalogue import HERE
from workbench.building.projects import Project
from workbench.kernels.files.extensions import load_once


def prefetches(rows, width, blocks, stride=None):
    """The offset that each block of a bf16 launch asks for, if it does, and how many bytes."""
    fields, wide = (ctypes.c_int64 * 4)(), ctypes.c_int64
    plan = load_once(Project((HERE / "ahead.cu",)), False).handle.plan
    plan(wide(rows), width, wide(stride or width), wide(blocks), fields)
    first, last, step, size = fields
    offsets = first + (np.arange(blocks) * step >> 8)
    return offsets[offsets <= last], size


@pytest.mark.parametrize(
    ("rows", "width", "blocks"), [(16384, 769, 8192), (700, 50000, 4900), (2**21, 1025, 2**21), (400_001, 7, 50_001)]
)
def test_the_rest_of_the_tensor_is_asked_for_and_nothing_beyond_it(rows, width, blocks):
    (offsets, size), total = prefetches(rows, width, blocks), 2 * rows * width
    assert size % 16 == 0 and offsets[0] >= 16 and np.diff(offsets).max() <= size
    assert total - 2 * size - 16 - blocks // 256 <= offsets[-1] <= total - size


def test_nothing_is_asked_for_of_a_small_tensor_or_of_rows_that_lie_apart():
    assert not len(prefetches(256, 4096, 256)[0]) and not len(prefetches(16384, 768, 8192, stride=1024)[0])
