import os
import re
import subprocess
import sys

import pytest
import torch

from tests.helpers import DEVICE, ON_GPU, every_kernel
from tests.kernels import faulty_torch
from tests.kernels.catalogue import WRONG, Wrong, judge, trials
from tests.kernels.faulty_torch import HONEST, right
from workbench.kernels.kernel import Kernel
from workbench.kernels.loader import load_kernel
from workbench.kernels.registry import OURS
from workbench.ops import find_op
from workbench.validation.validator import validate

pytestmark = pytest.mark.usefixtures("side_stream")


def judge_function(function, *arguments, **options):
    return judge(Kernel({"rms_norm": function}), *arguments, **options)


@pytest.mark.parametrize("wrong", WRONG, ids=str)
def test_a_wrong_kernel_fails_the_check_that_is_meant_for_it(wrong):
    verdict = wrong.judge()
    assert verdict.status == "wrong"
    assert {failure.check for failure in verdict.failures} & set(wrong.checks.split())
    assert "FAULT" not in os.environ  # or the workers of later tests would inherit it


BUSY = """
import time, torch
x = torch.ones(1 << 22, device="cuda")
print(flush=True)
while x.mul_(1)[0]:
    time.sleep(0.002)
"""


@pytest.mark.gpu
def test_uncleared_shared_memory_is_found_beside_another_process():
    """The other process may still get the GPU at the wrong moment, and so one miss is allowed."""
    wrong = Wrong("CUDA", "shared_memory_not_cleared", "")
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline()
            statuses = [wrong.judge().status for _ in range(16)]
        finally:
            other.kill()
    assert statuses.count("wrong") >= 15


@pytest.mark.parametrize("language", ["CUDA", "Triton"])
def test_the_faulty_kernels_pass_without_their_fault(language):
    assert judge(Wrong(language, "none", "").load()).status == "pass"


def test_a_launch_on_the_default_stream_passes_with_a_remark():
    verdict = judge(Wrong("CUDA", "default_stream", "").load())
    assert (verdict.status, verdict.remarks) == ("pass", ("default_stream",))


@pytest.mark.parametrize("name", HONEST)
@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("width", [1, 7, 769, 11111])
def test_honest_kernels_pass(name, dtype, width):
    assert judge_function(HONEST[name], width=width, dtype=dtype, tall=True).failures == ()


@pytest.mark.parametrize("name", faulty_torch.HONEST_IN_BF16)
@pytest.mark.parametrize("width", [33, 769, 11111])
def test_one_more_rounding_of_each_element_is_no_bias(name, width):
    verdict = judge_function(faulty_torch.HONEST_IN_BF16[name], width=width, dtype="bf16", tall=True)
    assert verdict.failures == () and "bias" in verdict.checks


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("function", [faulty_torch.with_backward(None), right], ids=["by hand", "by autograd"])
def test_honest_backward_kernels_pass(function, dtype):
    assert judge_function(function, "backward", dtype=dtype, tall=True).failures == ()


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, eps: right(x, w, 0.0),
        lambda x, w, eps: right(x, w.float() * (1 - 1 / x.shape[-1]) ** 0.5, eps),
        lambda x, w, eps: x * torch.rsqrt(sum(x.square().unbind(-1))[:, None] / x.shape[-1] + eps) * w,
    ],
    ids=["no eps", "width - 1", "16-bit accumulator"],
)
def test_the_16_bit_tolerances_still_catch_arithmetic(function, dtype):
    assert judge_function(function, width=31, dtype=dtype).status == "wrong"


@every_kernel
@pytest.mark.parametrize("op", ["forward", "backward", "add", "add_rms_norm backward"])
def test_our_kernels_pass_every_fixture_and_check(kernel, op):
    verdict = judge(
        load_kernel(OURS[kernel], find_op(op), ON_GPU), op, 769 if "cuda" in kernel or ON_GPU else 33, "bf16"
    )
    assert (verdict.status, verdict.repeatable) == ("pass", True)


def test_a_failure_says_where_and_by_how_much():
    def one_wrong_patch(x, weight, eps):
        y = right(x, weight, eps)
        y[1:3, 10:20] *= 1.5
        return y

    failure = next(f for f in judge_function(one_wrong_patch).failures if f.fixture == "normal 5x769")
    assert re.match(r"y\[[12], 1\d\] is \S+ but should be \S+, 5e\+04 times the tolerance", failure.detail)
    assert failure.detail.endswith("20 of 3845 elements are wrong, in rows 1 to 2, columns 10 to 19")


def test_a_result_that_could_not_be_compared_has_no_error():
    verdict = judge_function(lambda x, weight, eps: None)
    assert (verdict.status, verdict.max_error) == ("wrong", None)


def test_repeatability_and_batch_invariance_are_properties_and_not_failures():
    unsteady = judge_function(lambda x, w, eps: right(x, w, eps) * (1 + 1e-6 * torch.rand_like(x)), tall=True)
    by_batch = judge_function(lambda x, w, eps: right(x, w, eps) * (1 + 1e-6 * (len(x) > 5)), tall=True)
    assert (unsteady.status, unsteady.repeatable) == ("pass", False)
    assert (by_batch.status, by_batch.repeatable, by_batch.batch_invariant) == ("pass", True, False)


def test_compiling_for_each_new_shape_or_eps_is_not_taken_for_caching():
    compiled = set()

    def compiles(x, weight, eps):
        if (x.shape, eps) not in compiled:
            compiled.add((x.shape, eps))
            torch.zeros(3).sum()
        return right(x, weight, eps)

    assert judge_function(compiles, tall=True).failures == ()


def test_a_kernel_cannot_pass_by_declining_the_values_that_it_gets_wrong():
    def no_eps(x, weight, eps):
        if eps > 1e-5 or not x.square().mean(-1).min() > 0.5:
            raise NotImplementedError
        return right(x, weight, 0.0)

    assert judge_function(no_eps).status == "unsupported"


def test_a_backward_call_comes_right_after_one_on_nan():
    scratch = torch.zeros((), device=DEVICE)

    class Leaky(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y):
            scratch.zero_()
            return y.clone()

        @staticmethod
        def backward(ctx, dy):
            result = dy + scratch * 0
            scratch.copy_(dy[0, 0])
            return result

    (failure,) = judge_function(lambda x, w, eps: Leaky.apply(right(x, w, eps)), "backward").failures
    assert failure.detail.startswith("right after a call on NaN")


def test_a_single_trial_is_also_run_after_nan_and_each_call_has_its_own_time_limit():
    leaky, events = faulty_torch.zeroed_by_multiplying(), []
    kernel = Kernel({"rms_norm": lambda *arguments: events.append("call") or leaky(*arguments)})
    last = trials("forward", 769, "fp32", False)[-3]
    verdict = validate(kernel, find_op("forward"), [last], lambda _: events.append("announce"))
    assert verdict.status == "wrong" and events == ["announce", "call"] * (len(events) // 2)


def test_the_checksum_follows_the_inputs():
    checksums = [judge_function(right, width=width).inputs for width in (7, 7, 31)]
    assert checksums[0] == checksums[1] != checksums[2]
