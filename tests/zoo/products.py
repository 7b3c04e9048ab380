import torch
import torch.nn.functional as F

from tests.zoo.species import Species, fp32, rand, randn, whole, with_backward


def matrices(make):
    def make_inputs(shape, dtype, device):
        m, n, k = shape
        return [*make()((m, k), dtype, device), *make()((k, n), dtype, device)]

    return make_inputs


def with_bias(shape, dtype, device):
    return [*matrices(randn)(shape, dtype, device), torch.zeros(shape[1], dtype=dtype, device=device)]


def in_steps(a, b, step, accumulator=torch.float32):
    total = a.new_zeros((len(a), b.shape[1]), dtype=accumulator)
    for left, right in zip(a.split(step, 1), b.split(step), strict=True):
        total = (total + left @ right).to(accumulator)
    return total.float()


def tf32(x):
    return (x.contiguous().view(torch.int32) & -8192).view(torch.float32)


def attention(q, k, v, scale=None, diagonal=0, rounded=None):
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    scores = scores.masked_fill(torch.ones_like(scores[0], dtype=torch.bool).triu(diagonal + 1), -torch.inf)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights.to(rounded or q.dtype).to(q.dtype) @ v / weights.sum(-1, keepdim=True)


def conv_inputs(shape, dtype, device):
    return [torch.rand(shape, dtype=dtype, device=device), torch.randn(6, shape[1], 3, 3, dtype=dtype, device=device)]


def by_columns(x, w):
    return (w.flatten(1) @ F.unfold(x, 3, padding=1)).view(len(x), len(w), *x.shape[2:])


def by_taps(x, w, mode="constant"):
    padded, (height, width) = F.pad(x, (1, 1, 1, 1), mode), x.shape[2:]
    taps = [(i, j) for i in range(3) for j in range(3)]
    return sum(torch.einsum("nchw,oc->nohw", padded[..., i : i + height, j : j + width], w[..., i, j]) for i, j in taps)


def layer(a, b, bias):
    return (a @ b + bias).relu()


def layer_with(passed):
    def backward(dy, a, b, bias):
        g = passed(dy, a @ b + bias)
        return g @ b.T, a.T @ g, g.sum(0)

    return with_backward(layer, backward)


SPECIES = [
    Species(
        "matmul",
        lambda a, b: a @ b,
        matrices(rand),
        (40, 56, 2048),
        honest={
            "in steps of 16": fp32(lambda a, b: in_steps(a, b, 16)),
            "split in four": fp32(lambda a, b: in_steps(a, b, -(-len(b) // 4))),
            "transposed": lambda a, b: (b.T @ a.T).T,
            "one by one": fp32(lambda a, b: in_steps(a, b, 1)),
        },
        faulty={
            "accumulates in bf16": fp32(lambda a, b: in_steps(a, b, 16, torch.bfloat16)),
            "tail of k dropped": lambda a, b: whole(a, 16) @ whole(b.T, 16).T,
            "relu left in": lambda a, b: (a @ b).relu(),
            "b read by rows": lambda a, b: a @ b.reshape(b.shape[::-1]).T,
        },
        faulty_in_fp32={"TF32": lambda a, b: tf32(a) @ tf32(b), "through bf16": lambda a, b: a.bfloat16().float() @ b},
    ),
    Species(
        "linear_relu",
        layer,
        with_bias,
        (40, 56, 512),
        honest={
            "in fp32": fp32(layer),
            "by addmm": lambda a, b, bias: torch.addmm(bias, a, b).relu(),
            "in steps": fp32(lambda a, b, bias: (in_steps(a, b, 32) + bias).clamp(min=0)),
            "in FP64": lambda *each: layer(*(t.double() for t in each)).to(each[0].dtype),
        },
        faulty={
            "bias ignored": lambda a, b, bias: (a @ b).relu(),
            "bias after the relu": lambda a, b, bias: (a @ b).relu() + bias,
            "leaky": lambda a, b, bias: F.leaky_relu(a @ b + bias),
            "relu6": lambda a, b, bias: F.relu6(a @ b + bias),
        },
    ),
    Species(
        "causal_attention",
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        randn(3),
        (2, 80, 32),
        honest={
            "in fp32": fp32(attention),
            "weights rounded": lambda q, k, v: fp32(lambda *wide: attention(*wide, rounded=q.dtype))(q, k, v),
            "step by step": attention,
            "q scaled first": lambda q, k, v: fp32(lambda *wide: attention(*wide, scale=1))(
                q * q.shape[-1] ** -0.5, k, v
            ),
        },
        faulty={
            "sees one ahead": fp32(lambda *each: attention(*each, diagonal=1)),
            "no mask": lambda *each: F.scaled_dot_product_attention(*each),
            "scale hard-coded": fp32(lambda *each: attention(*each, scale=32**-0.5)),
            "first head's keys": fp32(lambda q, k, v: attention(q, k[:1], v)),
        },
    ),
    Species(
        "conv2d",
        lambda x, w: F.conv2d(x, w, padding=1),
        conv_inputs,
        (2, 16, 20, 24),
        honest={
            "by columns": by_columns,
            "by taps": fp32(by_taps),
            "channels last": lambda x, w: F.conv2d(x.contiguous(memory_format=torch.channels_last), w, padding=1),
            "in FP64": lambda x, w: F.conv2d(x.double(), w.double(), padding=1).to(x.dtype),
        },
        faulty={
            "filter flipped": lambda x, w: by_columns(x, w.flip(2, 3)),
            "edges repeated": fp32(lambda x, w: by_taps(x, w, "replicate")),
            "last channel dropped": lambda x, w: by_columns(x[:, :-1], w[:, :-1]),
            "filter transposed": lambda x, w: by_columns(x, w.mT),
        },
    ),
    Species(
        "linear_relu backward",
        layer,
        with_bias,
        (40, 56, 128),
        honest={
            "by hand": layer_with(lambda dy, z: dy * (z > 0)),
            "by where": layer_with(lambda dy, z: torch.where(z.relu() == 0, 0, dy)),
            "autograd in fp32": fp32(layer),
            "autograd by addmm": lambda a, b, bias: torch.addmm(bias, a, b).relu(),
        },
        faulty={
            "no mask": layer_with(lambda dy, z: dy),
            "mask from dy": layer_with(lambda dy, z: dy.relu()),
            "times the output": layer_with(lambda dy, z: dy * z.relu()),
            "mask at 1": layer_with(lambda dy, z: dy * (z > 1)),
        },
        backward=True,
    ),
]
