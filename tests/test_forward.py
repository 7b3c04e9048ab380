"""Our forward kernels on the inputs that have broken others. With no GPU they are emulated."""

import pytest
import torch

from tests.helpers import DEVICE, EPS, FUSED, ON_GPU, assert_right, every_dtype, every_kernel, randn
from workbench import add_rms_norm, rms_norm
from workbench.kernels.registry import OURS
from workbench.validation.comparison import same_bits

BF16, FP16 = torch.bfloat16, torch.float16


@every_kernel
@every_dtype
@pytest.mark.parametrize("width", [1, 7, 33, 128, 300, 769, 3001, 4096, 11111])
def test_values_match_fp64(kernel, dtype, width):
    x, weight = randn(5, width, dtype=dtype), randn(width, dtype=dtype)
    assert_right(rms_norm(x, weight, kernel=kernel), x, weight)


@every_kernel
@pytest.mark.parametrize("dtype", [torch.float32, BF16], ids=str)
@pytest.mark.parametrize("width", [16384, 50000, 70001, 262144, *([600_001, 1 << 20] if ON_GPU else [])])
def test_wide_rows_with_and_without_a_residual(kernel, dtype, width):
    x, residual, weight = randn(2, width, dtype=dtype), randn(2, width, dtype=dtype), randn(width, dtype=dtype)
    assert_right(rms_norm(x, weight, kernel=kernel), x, weight)
    assert_right(add_rms_norm(x, residual, weight, kernel=kernel), x, weight, op="add", residual=residual)


@pytest.mark.gpu
@every_dtype
@pytest.mark.parametrize("shape", [(1, 1 << 20), (9, 1 << 20), (23, 700_000), (41, 524_296)])
def test_rows_that_are_spread_over_the_gpu_keep_their_own_sums(dtype, shape):
    x, weight = randn(*shape, dtype=dtype), randn(shape[1], dtype=dtype)
    x *= torch.logspace(-2, 2, len(x), device=DEVICE)[:, None]
    x[1:2], x[2:3, -1], x[4:5, 0] = 0, -torch.nan, -torch.inf
    y = rms_norm(x, weight, kernel="cuda_fused")
    assert_right(y, x, weight)
    assert_right(rms_norm(x.flip(0), weight.float(), kernel="cuda_fused"), x.flip(0), weight.float())
    assert same_bits(rms_norm(x, weight, kernel="cuda_fused", out=x), y)


@pytest.mark.gpu
def test_spread_rows_on_two_streams_and_with_too_many_blocks_to_start(monkeypatch):
    x, weight = randn(16, 1 << 20, dtype=BF16), randn(1 << 20, dtype=BF16)
    results = []
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 10:
        with torch.cuda.stream(stream):
            results.append(rms_norm(x, weight, kernel="cuda_fused"))
    torch.cuda.synchronize()
    assert all(same_bits(each, results[0]) for each in results)
    monkeypatch.setenv("WORKBENCH_LIMITS", "1000,227,16")
    assert_right(rms_norm(x, weight, kernel="cuda_fused"), x, weight)


@pytest.mark.gpu
@every_dtype
@pytest.mark.parametrize("width", [16384, 65536, 70001, 1 << 20])
def test_the_path_of_cards_without_clusters(dtype, width, monkeypatch):
    monkeypatch.setenv("WORKBENCH_NO_CLUSTERS", "1")
    x, dy, weight = (
        randn(9, width, dtype=dtype).requires_grad_(),
        randn(9, width, dtype=dtype),
        randn(width, dtype=dtype),
    )
    y = rms_norm(x, weight.requires_grad_(), kernel="cuda_fused")
    assert_right(y, x, weight)
    assert_right(torch.autograd.grad(y, [x, weight], dy), x, weight, op="backward", dy=dy)


VIEWS = {
    "transposed": lambda: randn(64, 6).T,
    "sliced columns": lambda: randn(6, 100)[:, 4:68],
    "sliced off the boundary": lambda: randn(6, 101)[:, 3:67],
    "every other column": lambda: randn(6, 128)[:, ::2],
    "every other row": lambda: randn(12, 67)[::2],
    "3-D": lambda: randn(2, 3, 64),
    "4-D": lambda: randn(2, 3, 2, 33),
    "5-D sliced": lambda: randn(2, 2, 2, 3, 16)[:, :, :, :2],
    "heads of a fused projection": lambda: randn(2, 3, 6 * 32)[..., : 4 * 32].unflatten(-1, (4, 32)),
    "transposed heads": lambda: randn(2, 3, 4, 32).transpose(1, 2),
    "one row repeated": lambda: randn(1, 40).expand(5, 40),
    "1-D": lambda: randn(50),
    "one element into its storage": lambda: randn(4 * 128 + 1, dtype=FP16)[1:].view(4, 128),
}


@every_kernel
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_gives_what_its_contiguous_copy_does(kernel, view):
    x = VIEWS[view]()
    weight = randn(x.shape[-1] + 1, dtype=x.dtype)[1:]
    y = rms_norm(x, weight, kernel=kernel)
    assert y.shape == x.shape and y.is_contiguous()
    assert_right(y, x, weight)


@pytest.mark.gpu
@every_kernel
def test_sliced_rows_and_heads_are_read_in_place_with_at_most_a_float_a_block(kernel):
    x, weight = randn(512, 48, 128, dtype=BF16)[:, :32], randn(128, dtype=BF16)
    rms_norm(x, weight, kernel=kernel)
    torch.cuda.reset_peak_memory_stats()
    y = rms_norm(x, weight, kernel=kernel)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert extra == (0 if kernel in FUSED else 4 * y.numel() // 128)


@every_kernel
@pytest.mark.parametrize("shape", [(0, 7168), (3, 0, 8), (4, 0)])
def test_an_empty_input_gives_an_empty_result_and_leaves_no_error(kernel, shape):
    assert rms_norm(randn(*shape), randn(shape[-1]), kernel=kernel).shape == shape
    x, weight = randn(2, 8), randn(8)
    assert_right(rms_norm(x, weight, kernel=kernel), x, weight)


@every_kernel
def test_70000_rows_of_alternating_scale(kernel):
    width = 512 if ON_GPU else 4
    x, weight = randn(70000, width) * torch.tensor([1e-2, 1e2], device=DEVICE).repeat(35000)[:, None], randn(width)
    y = rms_norm(x, weight, kernel=kernel)
    assert_right(y, x, weight)
    assert same_bits(y, rms_norm(x, weight, kernel=kernel))


@pytest.mark.gpu
@every_kernel
def test_offsets_beyond_2_to_the_31(kernel):
    x, weight = torch.empty(4194305, 512, dtype=FP16, device=DEVICE).normal_(), randn(512, dtype=FP16)
    assert_right(rms_norm(x, weight, kernel=kernel)[-3:], x[-3:], weight)
    far_apart = x.as_strided((2, 128), (1 << 31, 1))
    assert_right(rms_norm(far_apart, weight[:128], kernel=kernel), far_apart, weight[:128])
    del x, far_apart
    torch.cuda.empty_cache()


@pytest.mark.gpu
@every_kernel
def test_one_row_of_2_to_the_28(kernel):
    x = torch.empty(1, 1 << 28, dtype=BF16, device=DEVICE).normal_()
    exact = x[0, -4096:].double() / (torch.linalg.vector_norm(x, dtype=torch.float64) ** 2 / (1 << 28) + EPS).sqrt()
    torch.testing.assert_close(rms_norm(x, kernel=kernel)[0, -4096:].double(), exact, rtol=2**-7, atol=0)


def test_a_row_past_the_limit_is_refused_at_once():
    with pytest.raises(ValueError, match="at most 1073741824"):
        rms_norm(randn(1, 1).expand(1, (1 << 30) + 1), kernel="cuda_fused")


@every_kernel
def test_fp16_squares_do_not_overflow(kernel):
    x = torch.full((1, 8), 300.0, dtype=FP16, device=DEVICE)
    assert rms_norm(x, torch.ones_like(x[0]), kernel=kernel).tolist() == [[1.0] * 8]


@every_kernel
@pytest.mark.parametrize("eps", [0.0, 1e-6, 1e-2])
def test_eps_is_inside_the_root_and_may_be_zero(kernel, eps):
    x, weight = randn(3, 64, dtype=BF16) * 1e-3, randn(64, dtype=BF16)
    x[1] = 0
    y = rms_norm(x, weight, eps, kernel=kernel)
    assert_right(y, x, weight, eps)
    assert bool((y[1] == 0).all() if eps else y[1].isnan().all())


@every_kernel
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("width", [16, 33, 1024])
def test_nan_and_infinity_stay_in_their_row(kernel, value, width):
    x, weight = randn(9, width, dtype=BF16), randn(width, dtype=BF16)
    x[4, 0] = value
    y = rms_norm(x, weight, kernel=kernel)
    assert_right(y, x, weight)
    assert y.isnan().any(-1).tolist() == [row == 4 for row in range(9)]


@pytest.mark.parametrize("kernel", [*OURS, "torch", "auto"])
@pytest.mark.parametrize("autocast", [False, True])
def test_an_fp32_weight_leaves_the_result_in_the_dtype_of_x(kernel, autocast):
    x, weight = randn(4, 77, dtype=BF16), randn(77)
    with torch.autocast(DEVICE.type, BF16, enabled=autocast):
        assert_right(rms_norm(x, weight, kernel=kernel), x, weight)


@pytest.mark.parametrize("kernel", [*OURS, "torch"])
@pytest.mark.parametrize("rows", [1, 200 if ON_GPU else 3])
def test_no_weight_and_gemmas_offset(kernel, rows):
    x, weight = randn(rows, 1152, dtype=BF16), randn(1152, dtype=BF16)
    assert_right(rms_norm(x, kernel=kernel), x, torch.ones_like(weight))
    assert_right(rms_norm(x, weight, kernel=kernel, weight_offset=1.0), x, weight, weight_offset=1.0)


@pytest.mark.parametrize("kernel", [*OURS, "torch"])
@pytest.mark.parametrize("shape", [(8, 4096), (1, 4096), (8, 4097)])
def test_llamas_rounding_is_closer_to_llamas_formula(kernel, shape):
    x, weight = randn(*shape, dtype=BF16), randn(shape[1], dtype=BF16)
    normed = x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + EPS)
    y = rms_norm(x, weight, kernel=kernel, rounding="llama")
    assert (y != weight * normed.to(BF16)).float().mean() < 0.01
    assert (y != (weight * normed).to(BF16)).float().mean() > 0.1


@pytest.mark.parametrize("kernel", [*FUSED, *(["auto"] if ON_GPU else [])])
@every_dtype
@pytest.mark.parametrize("width", [8, 128, 576, 896, 2048, 4096, 5120, 16384])
def test_a_rows_bits_do_not_depend_on_the_rows_beside_it(kernel, dtype, width):
    x, weight = randn(700 if ON_GPU else 5, width, dtype=dtype), randn(width, dtype=dtype)
    whole = rms_norm(x, weight, kernel=kernel)
    for rows in (1, 2, 33, 67) if ON_GPU else (1, 2):
        assert same_bits(whole[-rows:], rms_norm(x[-rows:], weight, kernel=kernel))


@pytest.mark.gpu
@every_kernel
def test_it_runs_on_the_current_stream(kernel):
    x, weight, real = torch.zeros(64, 512, device=DEVICE), randn(512), randn(64, 512)
    rms_norm(x, weight, kernel=kernel)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        y = rms_norm(x.copy_(real), weight, kernel=kernel)
    torch.cuda.synchronize()
    assert_right(y, real, weight)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@every_kernel
def test_it_runs_on_the_gpu_of_x(kernel):
    x, weight = randn(8, 512).to("cuda:1"), randn(512).to("cuda:1")
    assert_right(rms_norm(x, weight, kernel=kernel), x, weight)
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: (randn(2, 8), randn(7)), "weight has 7 elements but x has width 8"),
        (lambda: (randn(2, 8), randn(8).to("meta")), "weight is on meta"),
        (lambda: (randn(2, 8), randn(1, 8)), "weight has shape"),
        (lambda: (randn(2, 8).long(), randn(8)), "x is torch.int64"),
        (lambda: (randn(2, 8), randn(8), -1.0), "eps is -1.0"),
        (lambda: ([1.0], None), "x is list"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rms_norm(*arguments(), kernel="cuda_fused")
