"""Softmax, LayerNorm and cross-entropy as kernel writers get them wrong, and honest ones written in other ways."""

import torch
import torch.nn.functional as F


def _with_gradient(forward, backward):
    """`backward(dy, y, *inputs)` returns the gradients of the first inputs."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            y = forward(*inputs)
            ctx.save_for_backward(y)
            ctx.inputs = inputs
            return y

        @staticmethod
        def backward(ctx, dy):
            gradients = backward(dy, *ctx.saved_tensors, *ctx.inputs)
            return *gradients, *[None] * (len(ctx.inputs) - len(gradients))

    return lambda *inputs: Function.apply(*inputs)


def _padded(x, value):
    return F.pad(x, (0, -x.shape[-1] % 32), value=value)


def _max_and_sum(x, fault):
    """The online reduction over chunks of 128 columns."""
    x = _padded(x, 0.0) if fault == "padded_with_zeros" else x
    x = x[:, :-1] if fault == "last_column_not_summed" else x
    start = {"maximum_starts_at_0": 0.0, "nan_from_a_masked_chunk": -torch.inf}.get(fault, torch.finfo().min)
    maximum, total = x.new_full((len(x), 1), start), x.new_zeros(len(x), 1)
    for chunk in x.split(128, -1):
        new = torch.maximum(maximum, chunk.amax(-1, keepdim=True))
        if fault == "no_maximum":
            new = maximum = torch.zeros_like(new)
        if fault == "one_maximum_for_all_rows":
            new = new.amax().expand_as(new)
        factor = 1.0 if fault == "sum_not_rescaled" else (maximum - new).exp()
        maximum, total = new, total * factor + (chunk - new).exp().sum(-1, keepdim=True)
        if fault == "sum_kept_in_bf16":
            total = total.bfloat16().float()
    return maximum, total + 1e-4 * (fault == "eps_in_the_sum")


_REDUCTION_FAULTS = [
    "no_maximum",
    "maximum_starts_at_0",
    "one_maximum_for_all_rows",
    "sum_not_rescaled",
    "sum_kept_in_bf16",
    "padded_with_zeros",
    "last_column_not_summed",
    "nan_from_a_masked_chunk",
    "eps_in_the_sum",
]


def softmax(fault=None):
    def forward(x):
        wide = x.float().nan_to_num(0, torch.inf, -torch.inf) if fault == "nan_hidden" else x.float()
        maximum, total = _max_and_sum(wide, fault)
        gap = (wide - maximum).clamp(min=-30 if fault == "gap_clamped" else -torch.inf)
        return (gap.exp() / total).to(x.dtype)

    def backward(dy, y, x):
        y, dy = y.float(), dy.float()
        total = {"sum_of_dy_alone": dy, "diagonal_only": y * dy}.get(fault, y * dy)
        total = total if fault == "diagonal_only" else total.sum(-1, keepdim=True)
        y = y.bfloat16().float() if fault == "y_saved_in_bf16" else y
        return [(y * (dy - total)).to(x.dtype)]

    return _with_gradient(forward, backward)


def cross_entropy(fault=None):
    def forward(logits, target):
        x = logits.float()
        maximum, total = _max_and_sum(x, fault)
        column = target.clamp(max=x.shape[-1] - 2) if fault == "last_class_unreachable" else target
        gap = x.gather(1, column[:, None]) - maximum
        if fault == "log_of_the_probability":
            return -(gap.exp() / total).log()[:, 0]
        loss = (total.log() - gap)[:, 0]
        if fault == "class_0_ignored":
            return loss.masked_fill(target == 0, 0)
        return loss.bfloat16().float() if fault == "loss_rounded_to_bf16" else loss

    def backward(dy, loss, logits, target):
        onehot = F.one_hot(target.roll(1) if fault == "another_rows_target" else target, logits.shape[-1])
        dx = logits.float().softmax(-1) - (0 if fault == "no_onehot" else onehot)
        dx = (dx * (dy[0] if fault == "first_rows_gradient_for_all" else dy[:, None])).to(logits.dtype)
        return [logits.data.copy_(dx).clone() if fault == "overwrites_the_logits" else dx]

    return _with_gradient(forward, backward)


def _normed(x, eps, fault=None):
    x, width = x.float(), x.shape[-1]
    mean = (x[:, 1:] if fault == "first_column_not_in_the_mean" else x).sum(-1, keepdim=True) / width
    mean = {"mean_not_taken": mean * 0, "mean_kept_in_bf16": mean.bfloat16().float()}.get(fault, mean)
    squares = ((_padded(x, 0.0) if fault == "padding_in_the_variance" else x) - mean).square().sum(-1, keepdim=True)
    variance = squares / (width - (fault == "width_minus_one"))
    if fault == "mean_square_less_squared_mean":
        variance = (x.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)
    rstd = 1 / (variance.sqrt() + eps) if fault == "eps_outside_the_root" else (variance + eps).rsqrt()
    rstd = {"no_eps": variance.rsqrt(), "rstd_kept_in_bf16": rstd.bfloat16().float()}.get(fault, rstd)
    return (x - mean) * rstd, rstd


def layer_norm(fault=None):
    def forward(x, weight, bias, eps):
        n, _ = _normed(x, 1e-5 if fault == "eps_hard_coded" else eps, fault)
        faulty = {"bias_before_the_weight": (n + bias) * weight, "bias_ignored": n * weight}
        return faulty.get(fault, n * weight + bias).to(x.dtype)

    def backward(dy, y, x, weight, bias, eps):
        (n, rstd), dy = _normed(x, eps), dy.float()
        g = dy * weight
        level = 0 if fault == "mean_taken_for_constant" else g.mean(-1, keepdim=True)
        slope = ((dy if fault == "weight_missing_from_the_slope" else g) * n).mean(-1, keepdim=True)
        dw = (dy * (x * rstd if fault == "dw_of_the_uncentred_x" else n)).sum(0)
        db = {"db_of_the_weighted_gradient": g, "last_row_missing_from_db": dy[:-1]}.get(fault, dy).sum(0)
        return [each.to(x.dtype) for each in (rstd * (g - level - n * slope), dw, db)]

    return _with_gradient(forward, backward)


MAKERS = {"softmax": softmax, "layer_norm": layer_norm, "cross_entropy": cross_entropy}

# By the label of the op that must catch them.
FAULTS = {
    "softmax": [*_REDUCTION_FAULTS, "nan_hidden", "gap_clamped"],
    "softmax backward": ["sum_of_dy_alone", "diagonal_only", "y_saved_in_bf16"],
    "cross_entropy": [
        *_REDUCTION_FAULTS,
        "last_class_unreachable",
        "log_of_the_probability",
        "class_0_ignored",
        "loss_rounded_to_bf16",
    ],
    "cross_entropy backward": [
        "no_onehot",
        "another_rows_target",
        "first_rows_gradient_for_all",
        "overwrites_the_logits",
    ],
    "layer_norm": [
        "mean_not_taken",
        "first_column_not_in_the_mean",
        "mean_kept_in_bf16",
        "padding_in_the_variance",
        "width_minus_one",
        "mean_square_less_squared_mean",
        "no_eps",
        "eps_outside_the_root",
        "eps_hard_coded",
        "rstd_kept_in_bf16",
        "bias_before_the_weight",
        "bias_ignored",
    ],
    "layer_norm backward": [
        "mean_taken_for_constant",
        "weight_missing_from_the_slope",
        "dw_of_the_uncentred_x",
        "db_of_the_weighted_gradient",
        "last_row_missing_from_db",
    ],
}


def faults(label):
    return {name: MAKERS[label.split()[0]](name) for name in FAULTS[label]}


def _softmax_in_base_2(x):
    terms = ((x.float() - x.float().amax(-1, keepdim=True).detach()) * 1.4426950408889634).exp2()
    return (terms * terms.sum(-1, keepdim=True).reciprocal()).to(x.dtype)


def _loss_by_logsumexp(logits, target):
    x = logits.float()
    return x.logsumexp(-1) - x.gather(1, target[:, None])[:, 0]


def _layer_norm_rounded_before_the_weight(x, weight, bias, eps):
    n = F.layer_norm(x.float(), x.shape[-1:], eps=eps)
    rounded = n + (n.to(x.dtype).float() - n).detach()
    return (rounded * weight.float() + bias.float()).to(x.dtype)


HONEST = {
    "softmax": {"online": softmax(), "base 2": _softmax_in_base_2},
    "layer_norm": {"two passes": layer_norm(), "rounded twice": _layer_norm_rounded_before_the_weight},
    "cross_entropy": {"online": cross_entropy(), "logsumexp": _loss_by_logsumexp},
}
