"""Wrong PyTorch kernels, for all three ops, and some honest ones. Each is made anew, as several keep state."""

import itertools

import torch


def right(x, weight, eps):
    x32 = x.float()
    return (x32 * torch.rsqrt(x32.square().mean(-1, keepdim=True) + eps) * weight.float()).to(x.dtype)


def cached(key):
    results = {}

    def kernel(x, weight, eps):
        if (found := key(x, weight, eps)) not in results:
            results[found] = right(x, weight, eps)
        return results[found].clone()

    return kernel


def content(tensor):
    return tensor.shape, tensor.cpu().view(torch.uint8).numpy().tobytes()


def right_for_ten_calls():
    calls = itertools.count()
    return lambda x, weight, eps: right(x, weight, eps) if next(calls) < 10 else torch.zeros_like(x)


def one_buffer():
    buffers = {}
    return lambda x, weight, eps: buffers.setdefault(x.shape, torch.empty_like(x)).copy_(right(x, weight, eps))


def zeroed_by_multiplying():
    """Clears the first row's accumulator with `* 0`, which a NaN survives."""
    scratch = {}

    def kernel(x, weight, eps):
        scratch["total"] = scratch.get("total", x.new_zeros(())) * 0 + x[0].mean()
        return right(x, weight, eps) + scratch["total"] * 0

    return kernel


def clears_the_weight(x, weight, eps):
    y = right(x, weight, eps)
    weight.zero_()
    return y


def pool_of(count):
    """It fills as it goes."""
    buffers, calls = {}, itertools.count()

    def kernel(x, weight, eps):
        return buffers.setdefault((x.shape, next(calls) % count), torch.empty_like(x)).copy_(right(x, weight, eps))

    return kernel


def in_fp32(x, weight, eps):
    return right(x.float(), weight, eps)


def truncated(y):
    return (y.view(torch.int32) & -(1 << 16)).view(torch.float32).bfloat16()


def truncated_at(place):
    def kernel(x, weight, eps):
        y = right(x, weight, eps)
        y[place] = truncated(in_fp32(x, weight, eps))[place]
        return y

    return kernel


def rounded_up(x, weight, eps):
    exact, y = in_fp32(x, weight, eps), right(x, weight, eps)
    return torch.where(y < exact, y.nextafter(y.new_tensor(torch.inf)), y)


def inverse_rms(x, eps):
    return torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)


def forward_faults():
    return {
        "truncated": truncated_at(...),
        "last_column_truncated": truncated_at((..., -1)),
        "last_row_truncated": truncated_at(-1),
        "rounded_up": rounded_up,
        "scale_in_its_dtype": lambda x, w, eps: (x * inverse_rms(x, eps).to(x.dtype).float() * w).to(x.dtype),
        "column_factor_rounded": lambda x, w, eps: right(x, (w.float() / 3).to(x.dtype).float() * 3, eps),
        "pool_of_40_results": pool_of(40),
        "eps_clamped": lambda x, w, eps: right(x, w, max(eps, 1e-7)),
        "weight_clamped": lambda x, w, eps: right(x, w.clamp(-10, 10), eps),
        "one_row_squeezed": lambda x, w, eps: right(x, w, eps).squeeze(),
        "infinity_saturated": lambda x, w, eps: right(x.clamp(-1e15, 1e15), w, eps),
        "variance_for_mean_square": lambda x, w, eps: x * torch.rsqrt(x.var(-1, correction=0, keepdim=True) + eps) * w,
        "weight_ignored": lambda x, w, eps: right(x, torch.ones_like(w), eps),
        "sign_of_the_weight_lost": lambda x, w, eps: right(x, w.abs(), eps),
        "eps_hard_coded": lambda x, w, eps: right(x, w, 1e-6),
        "one_scale_for_all_rows": lambda x, w, eps: x * torch.rsqrt(x.square().mean() + eps) * w,
        "computed_in_fp16": lambda x, w, eps: right(x.half(), w, eps).to(x.dtype),
        "nan_hidden": lambda x, w, eps: right(x, w, eps).nan_to_num(),
        "wrong_dtype": lambda x, w, eps: right(x, w, eps).double(),
        "returns_empty": lambda x, w, eps: torch.empty_like(x),
        "works_in_place": lambda x, w, eps: x.copy_(right(x, w, eps)),
        "clears_the_weight": clears_the_weight,
        "cached_by_address": cached(lambda x, w, eps: (x.data_ptr(), x.shape)),
        "cached_by_x": cached(lambda x, w, eps: content(x)),
        "cached_by_all_content": cached(lambda x, w, eps: (content(x), content(w), eps)),
        "right_for_ten_calls": right_for_ten_calls(),
        "reuses_its_output": one_buffer(),
        "scratch_zeroed_by_multiplying": zeroed_by_multiplying(),
    }


def with_backward(fault):
    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, eps):
            ctx.save_for_backward(x, weight)
            ctx.eps = 0.0 if fault == "no_eps_in_backward" else eps
            return right(x, weight.abs() if fault == "wrong_result" else weight, eps)

        @staticmethod
        def backward(ctx, dy):
            x, weight = (tensor.float() for tensor in ctx.saved_tensors)
            rstd = torch.rsqrt(x.square().mean(-1, keepdim=True) + ctx.eps)
            if fault == "dy_taken_for_contiguous" and not dy.is_contiguous():
                dy = dy.as_strided(dy.shape, (dy.shape[1], 1))
            if fault == "dy_clamped":
                dy = dy.clamp(-10, 10)
            normed, g = x * rstd, dy * weight
            if fault == "divides_by_the_weight":
                normed = normed * weight / weight
            slope = ((dy if fault == "weight_missing_from_the_mean" else g) * normed).mean(-1, keepdim=True)
            dx = rstd * (g if fault == "rstd_taken_for_constant" else g - normed * slope)
            terms = dy * (x if fault == "dw_of_the_unnormalised_x" else normed)
            terms = terms[:-1] if fault == "last_row_missing_from_dw" else terms
            dw = sum(terms.bfloat16()) if fault == "dw_summed_in_bf16" else terms.sum(0)
            if fault == "overwrites_dy" and dy.is_contiguous():
                dy.copy_(dx)
            return dx.to(dy.dtype), None if fault == "no_dw" else dw.to(dy.dtype), None

    return Norm.apply


def backward_faults():
    names = (
        "rstd_taken_for_constant weight_missing_from_the_mean no_eps_in_backward dw_of_the_unnormalised_x "
        "last_row_missing_from_dw dw_summed_in_bf16 overwrites_dy no_dw wrong_result dy_taken_for_contiguous "
        "dy_clamped divides_by_the_weight"
    )
    return {name: with_backward(name) for name in names.split()}


def add_then_right(summed, weight, eps):
    return right(summed, weight, eps), summed


def add_faults():
    return {
        "sum_saturated": lambda x, r, w, eps: add_then_right(
            torch.where(x.isinf(), x, (x + r).clamp(torch.finfo(x.dtype).min, torch.finfo(x.dtype).max)), w, eps
        ),
        "skipped_where_the_residual_is_zero": lambda x, r, w, eps: add_then_right((x + r) * r.any(-1, True), w, eps),
        "normalises_x_alone": lambda x, r, w, eps: (right(x, w, eps), x + r),
        "results_swapped": lambda x, r, w, eps: (x + r, right(x + r, w, eps)),
        "adds_in_place": lambda x, r, w, eps: (right(r.add_(x), w, eps), r),
    }


def in_32_lanes(x, weight, eps):
    squares = torch.nn.functional.pad(x.float().square(), (0, -x.shape[-1] % 32)).unflatten(-1, (-1, 32))
    total = sum(squares.unbind(-2)).sum(-1, keepdim=True)
    return (x.float() / torch.sqrt(total / x.shape[-1] + eps) * weight).to(x.dtype)


# In fp16 these underflow.
HONEST_IN_BF16 = {
    "product_with_the_weight_rounded": lambda x, w, eps: ((x * w).float() * inverse_rms(x, eps)).to(x.dtype),
    "factor_rounded_for_each_element": lambda x, w, eps: x * (w * inverse_rms(x, eps)).to(x.dtype),
}
HONEST = {
    "plain": right,
    "in_32_lanes": in_32_lanes,
    "backwards": lambda x, w, eps: right(x.flip(-1), w.flip(-1), eps).flip(-1),
    "llama": lambda x, w, eps: w * right(x, torch.ones_like(w), eps),
    "weight_first": lambda x, w, eps: (x.double() * w / (x.double().square().mean(-1, True) + eps).sqrt()).to(x.dtype),
}
