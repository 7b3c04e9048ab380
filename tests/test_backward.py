"""Gradients, and the residual add."""

from functools import partial

import pytest
import torch

from tests.helpers import EPS, FUSED, ON_GPU, assert_right, every_dtype, every_kernel, gradients, randn
from workbench import add_rms_norm, rms_norm
from workbench.validation.comparison import same_bits

BF16 = torch.bfloat16


def exact_norm(x, weight):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, EPS)


@every_kernel
@every_dtype
@pytest.mark.parametrize("shape", [(37, 7), (70, 128), (19, 769), (6, 4096), (17, 5376), (9, 8200), (2, 20001)])
def test_gradients_match_fp64(kernel, dtype, shape):
    shape = (shape[0] * 37, shape[1]) if ON_GPU else shape  # so that each block walks several rows
    x, dy, weight = randn(*shape, dtype=dtype), randn(*shape, dtype=dtype), randn(shape[1], dtype=dtype)
    assert_right(gradients(partial(rms_norm, kernel=kernel), x, weight, dy), x, weight, op="backward", dy=dy)


@pytest.mark.parametrize(
    ("dtype", "width"),
    [(BF16, 4096), (BF16, 4097), (torch.float32, 4096), (torch.float32, 7999), (BF16, 8192)],
    ids=str,
)
def test_a_walk_long_enough_for_the_blocks_to_race_changes_no_bits(dtype, width):
    rows, norm = 3400 if ON_GPU else 101, partial(rms_norm, kernel="cuda_fused")
    x, dy, weight = randn(rows, width, dtype=dtype), randn(rows, width, dtype=dtype), randn(width, dtype=dtype)
    dx, dw = gradients(norm, x, weight, dy)
    assert_right([dx, dw], x, weight, op="backward", dy=dy)
    assert all(map(same_bits, (dx, dw), gradients(norm, x, weight, dy)))
    assert same_bits(dx[:8], gradients(norm, x[:8], weight, dy[:8])[0])


def test_the_reference_is_the_gradient_that_autograd_finds():
    x, dy, weight = randn(6, 50), randn(6, 50), randn(50)
    exact = [grad.float() for grad in gradients(exact_norm, x.double(), weight.double(), dy.double())]
    assert_right(exact, x, weight, op="backward", dy=dy)


@every_kernel
def test_a_gradient_of_stride_zero(kernel):
    x, weight = randn(3, 5, 40).requires_grad_(), randn(40).requires_grad_()
    rms_norm(x, weight, kernel=kernel).sum().backward()
    assert_right([x.grad, weight.grad], x, weight, op="backward", dy=torch.ones_like(x))


@every_kernel
def test_the_incoming_gradient_is_left_unchanged_and_the_bits_repeat(kernel):
    rows = 3000 if ON_GPU else 9
    x, dy, weight = randn(rows, 264, dtype=BF16), randn(rows, 264, dtype=BF16), randn(264)
    before, norm = dy.clone(), partial(rms_norm, kernel=kernel)
    first, *others = (gradients(norm, x, weight, dy) for _ in range(10))
    assert same_bits(dy, before) and first[1].dtype == torch.float32
    assert all(same_bits(a, b) for other in others for a, b in zip(first, other, strict=True))


@every_kernel
def test_no_rows_give_a_zero_dw(kernel):
    dx, dw = gradients(partial(rms_norm, kernel=kernel), randn(0, 16), randn(16), randn(0, 16))
    assert dx.shape == (0, 16) and dw.tolist() == [0.0] * 16


@every_kernel
def test_eps_zero_puts_no_nan_in_dw(kernel):
    x, dy, weight = randn(3, 16), randn(3, 16), randn(16)
    assert_right(gradients(partial(rms_norm, eps=0.0, kernel=kernel), x, weight, dy), x, weight, 0.0, "backward", dy=dy)


@pytest.mark.parametrize("kernel", FUSED)
def test_chunks_of_rows_give_the_same_bits_in_y_and_dx(kernel):
    rows, chunk = (4096, 255) if ON_GPU else (7, 3)
    x, dy, weight = randn(rows, 4096, dtype=BF16), randn(rows, 4096, dtype=BF16), randn(4096, dtype=BF16)
    norm = partial(rms_norm, kernel=kernel)
    assert same_bits(norm(x, weight), torch.cat([norm(part, weight) for part in x.split(chunk)]))
    parts = [gradients(norm, a, weight, b)[0] for a, b in zip(x.split(chunk), dy.split(chunk), strict=True)]
    assert same_bits(gradients(norm, x, weight, dy)[0], torch.cat(parts))


@every_kernel
@pytest.mark.parametrize("weight", ["missing", "frozen", "gemma"])
def test_dx_with_other_kinds_of_weight(kernel, weight):
    x, dy, values = randn(5, 72).requires_grad_(), randn(5, 72), randn(72)
    given, factor = {"missing": (None, None), "frozen": (values, values), "gemma": (values, values + 1)}[weight]
    y = rms_norm(x, given, kernel=kernel, weight_offset=float(weight == "gemma"))
    torch.testing.assert_close(torch.autograd.grad(y, x, dy), torch.autograd.grad(exact_norm(x, factor), x, dy))


@every_kernel
@every_dtype
@pytest.mark.parametrize("width", [33, 3584, 16384])
def test_add_normalises_the_rounded_sum(kernel, dtype, width):
    x, residual, weight = randn(3, width, dtype=dtype), randn(3, width, dtype=dtype), randn(width, dtype=dtype)
    normed, summed = add_rms_norm(x, residual, weight, kernel=kernel)
    assert same_bits(summed, x + residual)
    assert_right(normed, summed, weight)


@every_dtype
@pytest.mark.parametrize("rows", [1, 2, 40, 1500] if ON_GPU else [1, 2, 40])
@pytest.mark.parametrize("width", [896, 4096, 5120])
def test_add_has_the_same_bits_from_the_plain_and_the_general_cuda_kernel(dtype, rows, width):
    sliced = randn(rows + 1, width + 8, dtype=dtype)[:, :width]
    residual, weight = randn(rows + 1, width, dtype=dtype), randn(width, dtype=dtype)
    general = add_rms_norm(sliced, residual, weight, kernel="cuda_fused")
    plain = add_rms_norm(sliced[:rows].contiguous(), residual[:rows], weight, kernel="cuda_fused")
    assert all(same_bits(a[:rows], b) for a, b in zip(general, plain, strict=True))


@every_kernel
@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)], ids=["normed", "summed", "both"])
@pytest.mark.parametrize("width", [64, 77])
def test_add_has_a_gradient_through_either_result(kernel, used, width):
    leaves = [tensor.requires_grad_() for tensor in (randn(6, width), randn(6, width), randn(width))]
    x, residual, weight = leaves
    incoming = [randn(6, width) for _ in used]
    ours, unfused = (
        torch.autograd.grad([results[i] for i in used], leaves, incoming, allow_unused=True, materialize_grads=True)
        for results in (add_rms_norm(*leaves, kernel=kernel), (exact_norm(x + residual, weight), x + residual))
    )
    torch.testing.assert_close(ours, unfused)


@every_kernel
def test_only_x_and_the_weight_are_saved(kernel):
    x, weight, saved = randn(4, 32).requires_grad_(), randn(32).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.data_ptr()), lambda _: None):
        rms_norm(x, weight, kernel=kernel)
    assert saved == [x.data_ptr(), weight.data_ptr()]


@pytest.mark.gpu
@every_kernel
@pytest.mark.parametrize("width", [896, 16384])
def test_a_graph_replays_on_new_data(kernel, width, side_stream):
    x, dy, weight = randn(300, width, dtype=BF16), randn(300, width, dtype=BF16), randn(width, dtype=BF16)

    def step():
        norm = partial(rms_norm, kernel=kernel)
        return (*add_rms_norm(x, dy, weight, kernel=kernel), *gradients(norm, x, weight, dy))

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = step()
    x.normal_(), dy.normal_(), weight.normal_()
    graph.replay()
    assert all(map(same_bits, outputs, step()))
