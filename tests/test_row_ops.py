"""What softmax, LayerNorm and cross-entropy must all get right: any width, layout and size, forward and backward."""

import pytest
import torch

from tests.helpers import DEVICE
from tests.row_ops import (
    FUNCTIONS,
    assert_all_near,
    assert_near,
    assert_right,
    every_function,
    exact,
    fused_kernels,
    main_functions,
    our_kernels,
    over,
    randn,
    run,
    with_gradients,
)

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


@every_function
@our_kernels
def test_widths_with_and_without_edges(function, kernel):
    for index, width in enumerate([5, 13, 128, 197, 768, 1025]):
        assert_right(function, kernel, randn(3, width, dtype=DTYPES[index % 3]))


@main_functions
@our_kernels
def test_rows_too_wide_for_one_block(function, kernel):
    assert_right(function, kernel, randn(2, 40003))


@main_functions
@our_kernels
@pytest.mark.parametrize("width", [24, 21])
def test_more_rows_than_one_block_takes(function, kernel, width):
    assert_right(function, kernel, randn(300 if kernel.startswith("cuda") else 70, width))


@pytest.mark.gpu
@every_function
@pytest.mark.parametrize(
    ("kernel", "clusters"), [("cuda_fused", True), ("cuda_fused", False), ("cuda_two_stage", True)]
)
def test_every_launch_plan(function, kernel, clusters, monkeypatch):
    if not clusters:
        monkeypatch.setenv("WORKBENCH_NO_CLUSTERS", "1")
    widths = [8, 64, 192, 768, 1024, 2048, 3072, 4096, 5120, 8192, 12288, 16384, 32000, 65536, 151936, 262144, 1200000]
    elements = 14_000_000 if function is FUNCTIONS["layer_norm"] else 3_000_000  # its blocks walk the rows
    for dtype in DTYPES[:2]:
        for width in (width + odd for width in widths for odd in (0, 1)):
            for rows in (3, min(30001, elements // width)):
                assert_right(function, kernel, randn(rows, width, dtype=dtype))


LAYOUTS = {
    "transposed": lambda: randn(24, 3).T,
    "sliced columns": lambda: randn(3, 50)[:, 3:27],
    "all but the last position": lambda: randn(2, 3, 37, dtype=torch.bfloat16)[:, :-1],
    "heads": lambda: randn(2, 3, 2, 16).transpose(1, 2),
    "one element into its storage": lambda: randn(513, dtype=torch.float16)[1:].view(4, 128),
    "one row many times": lambda: randn(24).expand(3, 24),
    "one dimension": lambda: randn(24),
}


@main_functions
@our_kernels
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(function, kernel, layout):
    assert_right(function, kernel, LAYOUTS[layout]())


@main_functions
def test_a_wide_slice_that_is_aligned_otherwise_than_its_result(function):
    assert_right(function, "cuda_fused", randn(2, 21003)[:, 1:-1])


@main_functions
@fused_kernels
def test_no_rows_give_an_empty_result_and_sums_of_zero(function, kernel):
    x = randn(0, 7168)
    y, dx, *sums = run(function, kernel, x, *function.others(x))
    assert y.numel() == 0 and dx.shape == x.shape and not any(total.any() for total in sums)
    assert_right(function, kernel, randn(1, 8))


@every_function
@fused_kernels
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_nan_or_infinity_stays_in_its_row(function, kernel, value):
    x = randn(3, 41)
    x[1, 20] = value
    others = function.others(x)
    results, expected = run(function, kernel, x, *others), exact(function, x, *others)
    for actual, wanted in zip(results[:2], expected[:2], strict=True):
        assert actual[1].isnan().all()
        assert_near(actual[::2], wanted[::2])


@every_function
@our_kernels
def test_large_equal_values_are_as_zeros(function, kernel):
    x = torch.tensor([[3e4], [-12345.678], [1e20]], device=DEVICE).expand(3, 77).contiguous()
    others = function.others(x)
    for actual, wanted in zip(run(function, kernel, x, *others), exact(function, x * 0, *others), strict=True):
        assert_near(actual, wanted)


@every_function
@fused_kernels
def test_the_inputs_and_the_incoming_gradient_are_left_alone_and_the_bits_repeat(function, kernel):
    x = randn(6, 40, dtype=torch.bfloat16).requires_grad_()
    y = function.ours(x, *function.others(x), kernel=kernel)
    dy = torch.randn_like(y)
    before = [t.detach().clone() for t in (x, y, dy)]
    first, second = (torch.autograd.grad(y, x, dy, retain_graph=True) for _ in range(2))
    assert same(first, second) and same(before, (x, y, dy))


@main_functions
@fused_kernels
def test_a_gradient_with_stride_0(function, kernel):
    x = randn(3, 24).requires_grad_()
    others = function.others(x)
    y = function.ours(x, *others, kernel=kernel)
    expected = with_gradients(lambda x: function.ours(x, *others, kernel=kernel), [x], torch.ones_like(y))[1]
    y.sum().backward()
    assert torch.equal(x.grad, expected)


@main_functions
@fused_kernels
def test_a_rows_bits_do_not_depend_on_the_batch(function, kernel):
    rows, width, step = (4096, 4096, 255) if DEVICE.type == "cuda" else (7, 1024, 3)
    if function is not FUNCTIONS["layer_norm"] and DEVICE.type == "cuda":
        rows, width = 600, 151936
    x = randn(rows, width, dtype=torch.bfloat16)
    others = function.others(x)

    def results(part):
        own = [t if t.is_floating_point() else t[part] for t in others]
        call = lambda x: function.ours(x, *own, kernel=kernel)  # noqa: E731
        return with_gradients(call, [x[part]], x[part] if call(x[part]).dim() == 2 else x[part, 0])

    parts = [results(slice(start, start + step)) for start in range(0, rows, step)]
    assert same(results(slice(None)), [torch.cat(pieces) for pieces in zip(*parts, strict=True)])


@over(["softmax", "layer_norm"])
@pytest.mark.parametrize(("many", "width"), [(70, 256), (35, 1280), (14, 3000)])
def test_the_kernel_for_a_few_rows_has_the_bits_of_the_one_for_many(function, many, width):
    x = randn(3000 if DEVICE.type == "cuda" else many, width)
    others = function.others(x)

    def results(rows):
        return with_gradients(lambda x: function.ours(x, *others, kernel="cuda_fused"), [rows], rows)

    assert same(results(x[-2:]), [each[-2:] for each in results(x)])


@over(["softmax"])
def test_every_ragged_width_at_which_a_thread_takes_two_edges(function):
    for dtype, widths in ((torch.bfloat16, range(1, 145, 3)), (torch.float32, range(1, 42, 3))):
        for width in widths:
            assert_right(function, "cuda_fused", randn(9, width, dtype=dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("width", [1000, 32000, 151936])
def test_autos_loss_has_the_same_bits_for_a_row_alone_and_in_a_batch(width):
    logits, target = randn(600, width, dtype=torch.bfloat16), torch.randint(width, (600,), device=DEVICE)
    loss = FUNCTIONS["cross_entropy"].ours
    assert torch.equal(loss(logits, target, "auto")[-1:], loss(logits[-1:], target[-1:], "auto"))


@pytest.mark.gpu
@main_functions
@our_kernels
def test_70000_rows_are_right_and_have_the_same_bits_ten_times(function, kernel):
    x = randn(70000, 128) * torch.tensor([[0.01], [3.0]], device=DEVICE).repeat(35000, 1)
    others = function.others(x)
    assert_right(function, kernel, x, others)
    first = run(function, kernel, x, *others)
    assert all(same(first, run(function, kernel, x, *others)) for _ in range(9))


@pytest.mark.gpu
@main_functions
@our_kernels
@pytest.mark.parametrize("size", [(16384, 151936), (4194305, 512)], ids=str)
def test_the_last_rows_of_over_2_to_the_31_elements(function, kernel, size):
    x = torch.randn(size, dtype=torch.bfloat16, device=DEVICE)
    others = function.others(x)
    dy = torch.randn(size[0] if function is FUNCTIONS["cross_entropy"] else size, dtype=x.dtype, device=DEVICE)
    results = with_gradients(lambda x: function.ours(x, *others, kernel=kernel), [x], dy)
    last = [t.double() if t.is_floating_point() else t[-2:] for t in others]
    expected = with_gradients(lambda x: function.formula(x, *last), [x[-2:].double()], dy[-2:])
    assert_all_near(function, [each[-2:] for each in results], expected, dy[-2:])


@pytest.mark.gpu
@main_functions
@fused_kernels
def test_a_row_stride_of_2_to_the_31(function, kernel):
    x = torch.empty((1 << 31) + 128, dtype=torch.float16, device=DEVICE).as_strided((2, 128), (1 << 31, 1))
    assert_right(function, kernel, x.copy_(randn(2, 128)))


@pytest.mark.gpu
@main_functions
def test_one_row_of_2_to_the_28(function):
    assert_right(function, "auto", randn(1, 1 << 28, dtype=torch.bfloat16))


@pytest.mark.gpu
@every_function
@our_kernels
def test_a_cuda_graph_on_a_side_stream_replays_on_new_data(function, kernel, side_stream):
    x = randn(200, 20000, dtype=torch.bfloat16)
    others = function.others(x)
    run(function, kernel, x, *others)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run(function, kernel, x, *others)
    x.normal_()
    graph.replay()
    assert same(results, run(function, kernel, x, *others))
