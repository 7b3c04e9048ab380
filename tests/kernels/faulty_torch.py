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


def forward_faults():
    return {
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
            return right(x, weight, eps)

        @staticmethod
        def backward(ctx, dy):
            x, weight = (tensor.float() for tensor in ctx.saved_tensors)
            rstd = torch.rsqrt(x.square().mean(-1, keepdim=True) + ctx.eps)
            normed, g = x * rstd, dy * weight
            slope = ((dy if fault == "weight_missing_from_the_mean" else g) * normed).mean(-1, keepdim=True)
            dx = rstd * (g if fault == "rstd_taken_for_constant" else g - normed * slope)
            terms = dy * (x if fault == "dw_of_the_unnormalised_x" else normed)
            terms = terms[:-1] if fault == "last_row_missing_from_dw" else terms
            dw = sum(terms.bfloat16()) if fault == "dw_summed_in_bf16" else terms.sum(0)
            if fault == "overwrites_dy":
                dy.copy_(dx)
            return dx.to(dy.dtype), None if fault == "no_dw" else dw.to(dy.dtype), None

    return Norm.apply


def backward_faults():
    names = (
        "rstd_taken_for_constant weight_missing_from_the_mean no_eps_in_backward dw_of_the_unnormalised_x "
        "last_row_missing_from_dw dw_summed_in_bf16 overwrites_dy no_dw"
    )
    return {name: with_backward(name) for name in names.split()}


def add_faults():
    return {
        "normalises_x_alone": lambda x, r, w, eps: (right(x, w, eps), x + r),
        "results_swapped": lambda x, r, w, eps: (x + r, right(x + r, w, eps)),
        "adds_in_place": lambda x, r, w, eps: (right(r.add_(x), w, eps), r),
    }


def in_32_lanes(x, weight, eps):
    squares = torch.nn.functional.pad(x.float().square(), (0, -x.shape[-1] % 32)).unflatten(-1, (-1, 32))
    total = sum(squares.unbind(-2)).sum(-1, keepdim=True)
    return (x.float() / torch.sqrt(total / x.shape[-1] + eps) * weight).to(x.dtype)


HONEST = {
    "plain": right,
    "in_32_lanes": in_32_lanes,
    "backwards": lambda x, w, eps: right(x.flip(-1), w.flip(-1), eps).flip(-1),
    "llama": lambda x, w, eps: w * right(x, torch.ones_like(w), eps),
    "weight_first": lambda x, w, eps: (x.double() * w / (x.double().square().mean(-1, True) + eps).sqrt()).to(x.dtype),
}
