import math

import torch
import torch.nn.functional as F

from tests.zoo.species import Species, fp32, rand, randn, with_backward, zero_tail

LOG2E = 1 / math.log(2)


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


def rope_inputs(shape, dtype, device):
    angles = torch.randn(shape[0], 1, shape[2], device=device) * 100
    return [torch.randn(shape, dtype=dtype, device=device), angles.cos().to(dtype), angles.sin().to(dtype)]


def rotate_half(x, sign=-1):
    half = x.shape[-1] // 2
    return torch.cat([sign * x[..., half:], x[..., :half]], -1)


def rope_by_halves(x, cos, sin):
    (a, b), (c0, c1), (s0, s1) = (each.unflatten(-1, (2, -1)).unbind(-2) for each in (x, cos, sin))
    return torch.cat([a * c0 - b * s0, b * c1 + a * s1], -1)


def adam_inputs(shape, dtype, device):
    return [*randn(3)(shape, dtype, device), *rand()(shape, dtype, device), 0.5, 1e-4]


def adam(p, g, m, v, lr, eps, b1=0.9, b2=0.75):
    m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
    return p - lr * m / (v.sqrt() + eps), m, v


def adam_with(step):
    return fp32(
        lambda p, g, m, v, lr, eps: (step(p, *adam(p, g, m, v, lr, eps)[1:], lr, eps), *adam(p, g, m, v, lr, eps)[1:])
    )


def silu_slope(x):
    return x.sigmoid() * (1 + x * (1 - x.sigmoid()))


def swiglu(gate, up):
    return F.silu(gate) * up


def swiglu_with(backward):
    return with_backward(swiglu, backward)


SPECIES = [
    Species(
        "swiglu",
        swiglu,
        randn(2),
        (48, 1000),
        honest={
            "in fp32": fp32(swiglu),
            "step by step": lambda g, u: g * g.sigmoid() * u,
            "by exp2": fp32(lambda g, u: g * u / (1 + torch.exp2(-g * LOG2E))),
            "by tanh": fp32(lambda g, u: u * g * (0.5 * torch.tanh(g / 2) + 0.5)),
        },
        faulty={
            "swapped": lambda g, u: swiglu(u, g),
            "gelu for silu": lambda g, u: F.gelu(g) * u,
            "exp overflows": fp32(lambda g, u: g * g.exp() / (1 + g.exp()) * u),
            "tail of 8 unwritten": lambda g, u: zero_tail(swiglu(g, u), 8),
        },
        faulty_in_fp32={"through fp16": lambda g, u: F.silu(g).half().float() * u},
    ),
    Species(
        "gelu",
        lambda x: F.gelu(x),
        rand(),
        (48, 1000),
        honest={
            "by erf": fp32(lambda x: 0.5 * x * (1 + torch.erf(x * math.sqrt(0.5)))),
            "by erfc": fp32(lambda x: 0.5 * x * torch.erfc(-x * math.sqrt(0.5))),
            "step by step": lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
            "in FP64": lambda x: F.gelu(x.double()).to(x.dtype),
        },
        faulty={
            "right for positive x": lambda x: F.gelu(x).clamp(min=0),
            "no root of 2": fp32(lambda x: 0.5 * x * (1 + torch.erf(x))),
            "input clamped": lambda x: F.gelu(x.clamp(-10, 10)),
            "quick gelu": fp32(lambda x: x * torch.sigmoid(1.702 * x)),
        },
        faulty_in_fp32={"tanh approximation": tanh_gelu},
    ),
    Species(
        "softplus",
        lambda x: F.softplus(x),
        randn(),
        (48, 1000),
        honest={
            "by log1p": fp32(lambda x: x.clamp(min=0) + torch.log1p(torch.exp(-x.abs()))),
            "by log": fp32(lambda x: torch.where(x > 20, x, torch.log(1 + x.exp()))),
            "by logaddexp": lambda x: torch.logaddexp(x, torch.zeros_like(x)),
            "by logsigmoid": fp32(lambda x: -F.logsigmoid(-x)),
        },
        faulty={
            "exp overflows": fp32(lambda x: torch.log1p(x.exp())),
            "threshold of 2": lambda x: F.softplus(x, threshold=2),
            "log2": fp32(lambda x: F.softplus(x) * LOG2E),
            "zero far down": lambda x: F.softplus(x) * (x > -3),
        },
    ),
    Species(
        "leaky_relu",
        lambda x, slope: F.leaky_relu(x, slope),
        lambda *about: [*rand()(*about), 0.01],
        (48, 1000),
        honest={
            "by where": lambda x, s: torch.where(x > 0, x, x * s),
            "by max": fp32(lambda x, s: torch.maximum(x, x * s)),
            "by parts": fp32(lambda x, s: x.clamp(min=0) + s * x.clamp(max=0)),
            "by a factor": fp32(lambda x, s: x * torch.where(x >= 0, 1.0, s)),
        },
        faulty={
            "identity": lambda x, s: x.clone(),
            "relu": lambda x, s: x.relu(),
            "slope hard-coded": lambda x, s: F.leaky_relu(x, 0.01),
            "last row unwritten": lambda x, s: (
                F.leaky_relu(x, s) * (torch.arange(len(x), device=x.device) < len(x) // 4 * 4)[:, None]
            ),
        },
    ),
    Species(
        "add_three",
        lambda a, b, c: a + b + c,
        randn(3),
        (48, 1000),
        honest={
            "from the right": lambda a, b, c: a + (b + c),
            "outer first": lambda a, b, c: a + c + b,
            "in fp32": fp32(lambda a, b, c: a + b + c),
            "stacked": lambda *each: torch.stack(each).sum(0),
        },
        faulty={
            "one left out": lambda a, b, c: a + b,
            "first row of c": lambda a, b, c: a + b + c[:1],
            "saturates": lambda a, b, c: (a + b + c).clamp(-256, 256),
            "in place": lambda a, b, c: a.add_(b) + c,
        },
        faulty_in_fp32={"through bf16": lambda a, b, c: (a + b).bfloat16() + c},
    ),
    Species(
        "rope",
        lambda x, cos, sin: x * cos + rotate_half(x) * sin,
        rope_inputs,
        (24, 8, 64),
        honest={
            "in fp32": fp32(lambda x, c, s: x * c + rotate_half(x) * s),
            "by halves": rope_by_halves,
            "by halves in fp32": fp32(rope_by_halves),
            "fused": lambda x, c, s: torch.addcmul(x * c, rotate_half(x), s),
        },
        faulty={
            "turns backwards": lambda x, c, s: x * c - rotate_half(x) * s,
            "no minus": lambda x, c, s: x * c + rotate_half(x, 1) * s,
            "interleaved": lambda x, c, s: x * c + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * s,
            "position off by one": lambda x, c, s: rope_by_halves(x, c.roll(1, 0), s.roll(1, 0)),
        },
    ),
    Species(
        "adam",
        lambda p, g, m, v, lr, eps: adam(p, g, m, v, lr, eps),
        adam_inputs,
        (6000,),
        honest={
            "in fp32": fp32(adam),
            "by addcdiv": adam_with(lambda p, m, v, lr, eps: p.addcdiv(m, v.sqrt() + eps, value=-lr)),
            "by reciprocal": adam_with(lambda p, m, v, lr, eps: p - m * (lr * (v.sqrt() + eps).reciprocal())),
            "in FP64": lambda *a: [y.to(a[0].dtype) for y in adam(*(t.double() for t in a[:4]), *a[4:])],
        },
        faulty={
            "eps inside the root": adam_with(lambda p, m, v, lr, eps: p - lr * m / (v + eps).sqrt()),
            "betas swapped": fp32(lambda *a: adam(*a, 0.75, 0.9)),
            "old moment returned": lambda p, g, m, v, lr, eps: (*adam(p, g, m, v, lr, eps)[:2], v.clone()),
            "rate hard-coded": fp32(lambda p, g, m, v, lr, eps: adam(p, g, m, v, 0.5, eps)),
        },
    ),
    Species(
        "swiglu backward",
        swiglu,
        randn(2),
        (48, 1000),
        honest={
            "by hand": swiglu_with(lambda dy, g, u: (dy * u * silu_slope(g), dy * F.silu(g))),
            "from silu": swiglu_with(
                lambda dy, g, u: (dy * u * (F.silu(g) * (1 - g.sigmoid()) + g.sigmoid()), dy * F.silu(g))
            ),
            "autograd in fp32": fp32(swiglu),
            "autograd step by step": lambda g, u: g * g.sigmoid() * u,
        },
        faulty={
            "slope is the sigmoid": swiglu_with(lambda dy, g, u: (dy * u * g.sigmoid(), dy * F.silu(g))),
            "up forgotten": swiglu_with(lambda dy, g, u: (dy * silu_slope(g), dy * F.silu(g))),
            "dy ignored": swiglu_with(lambda dy, g, u: (u * silu_slope(g), F.silu(g))),
            "wrong result": with_backward(
                lambda g, u: g * u, lambda dy, g, u: (dy * u * silu_slope(g), dy * F.silu(g))
            ),
        },
        backward=True,
    ),
]
