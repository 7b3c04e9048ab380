"""What the harness does, on a GPU. How well it measures is in benchmarks/calibration.py."""

import re
from statistics import geometric_mean

import pytest
import torch

from tests.helpers import DEVICE, doing, write
from workbench.kernels.loader import load_kernel, on_the_default_stream
from workbench.kernels.registry import BUILT_IN
from workbench.ops import SHORT_LABELS, find_op
from workbench.ops.shape import Shape
from workbench.timing.harness import BLOCKS, time_kernels
from workbench.timing.launches import device_kernels

pytestmark = pytest.mark.gpu
SMALL = ("--shape", "64x256", "--dtype", "fp32")


@pytest.mark.parametrize("op", [find_op(name) for name in SHORT_LABELS], ids=list(SHORT_LABELS))
def test_kernels_share_their_addresses_and_their_launches_are_named(op, side_stream):
    inputs = op.draw(Shape((512, 1024)), torch.bfloat16, DEVICE)
    functions = {
        name: load_kernel(BUILT_IN[name], op, True).function(op.entry_point) for name in ("cuda_fused", "triton_fused")
    }
    samples = time_kernels(op, inputs, functions)
    assert {name: len(times) for name, times in samples.block_us.items()} == dict.fromkeys(
        [*functions, "twin", "floor"], BLOCKS
    )
    assert samples.own_addresses == ()
    assert [*samples.floor_us] == (["dy + x"] if op is not op.forward else ["clone", "plain copy"])
    assert samples.block_us["floor"] == min(samples.floor_us.values(), key=geometric_mean)
    for function in functions.values():
        first, *_ = device_kernels(op.bind(function, inputs))
        assert re.search(r"\b(plain|fused|backward)_kernel", first)


def test_one_uncapturable_kernel_makes_all_of_them_eager(cli):
    write("syncs.py", doing("x[0, 0].item()"))
    result = cli("compare", "syncs.py", "--only", "torch", *SMALL)
    assert result.status == 0, result.out
    assert [(row["method"], bool(row["time_us"])) for row in result.rows] == [("eager", True)] * 2
    assert "syncs cannot be captured" in result.report
    assert all(record.verdicts["syncs"].device_kernels for record in result.run.records.values())


def test_a_kernel_that_does_nothing_while_it_is_timed_gets_no_time(cli):
    skip = "if torch.cuda.is_current_stream_capturing() and x.storage_offset(): return torch.empty_like(x)"
    write("lazy.py", doing(skip))
    result = cli("compare", "lazy.py", "--only", "torch", *SMALL)
    assert result.status == 1 and "fails the replay check" in result.out
    assert [bool(row["time_us"]) for row in result.rows] == [False, True]


@pytest.mark.gpu
def test_work_on_the_default_stream_keeps_its_place_among_the_benchs_own(side_stream):
    x = torch.zeros(8, device="cuda")
    torch.cuda._sleep(10**8)
    x += 1
    with on_the_default_stream():
        x *= 2
        torch.cuda._sleep(2 * 10**8)
        x += 3
    assert x.tolist() == [5] * 8
