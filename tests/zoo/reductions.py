import torch
import torch.nn.functional as F

from tests.zoo.elementwise import LOG2E
from tests.zoo.species import Species, fp32, in_lanes, rand, randn, running_sum, whole, with_backward

WIDE = (12, 3000)


def softmax(x, shift=lambda x: x.amax(-1, keepdim=True), total=lambda e: e.sum(-1)):
    e = (x - shift(x)).exp()
    return e / total(e)[..., None]


def online(x, rescales=True):
    """The running maximum and sum of a row, 256 columns at a time."""
    top, total = torch.full_like(x[:, 0], -torch.inf), torch.zeros_like(x[:, 0])
    for part in x.split(256, -1):
        new = torch.maximum(top, part.amax(-1))
        total = total * ((top - new).exp() if rescales else 1) + (part - new[:, None]).exp().sum(-1)
        top = new
    return top[:, None], total[:, None]


def online_softmax(x, rescales=True):
    top, total = online(x, rescales)
    return (x - top).exp() / total


def norm_inputs(shape, dtype, device):
    weight = torch.ones(shape[-1], dtype=dtype, device=device)
    return [torch.randn(shape, dtype=dtype, device=device), weight, torch.zeros_like(weight), 1e-5]


def layer_norm(x, w, b, eps, variance=lambda x: x.var(-1, correction=0, keepdim=True)):
    return (x - x.mean(-1, keepdim=True)) * torch.rsqrt(variance(x) + eps) * w + b


def variance_in_fp32(x):
    return x.float().var(-1, correction=0, keepdim=True)


def norm_by(variance):
    return fp32(lambda x, w, b, eps: layer_norm(x, w, b, eps, variance))


def norm_with(slope=True, centre=True, db=lambda dy: dy.sum(0)):
    def backward(dy, x, w, b):
        rstd = torch.rsqrt(x.var(-1, correction=0, keepdim=True) + 1e-5)
        n, g = (x - x.mean(-1, keepdim=True)) * rstd, dy * w
        dx = rstd * (g - centre * g.mean(-1, keepdim=True) - slope * n * (g * n).mean(-1, keepdim=True))
        return dx, (dy * n).sum(0), db(dy)

    return with_backward(lambda x, w, b: layer_norm(x, w, b, 1e-5), backward)


def loss_inputs(shape, dtype, device):
    return [torch.randn(shape, dtype=dtype, device=device), torch.randint(shape[1], shape[:1], device=device)]


def picked(x, target):
    return x.gather(1, target[:, None])[:, 0]


def blocked_scan(x, carry=lambda totals: totals.cumsum(-1) - totals):
    blocks = F.pad(x, (0, -x.shape[-1] % 128)).unflatten(-1, (-1, 128)).cumsum(-1)
    return (blocks + carry(blocks[..., -1])[..., None]).flatten(-2)[..., : x.shape[-1]].contiguous()


def softmax_with(backward):
    return with_backward(lambda x: x.softmax(-1), lambda dy, x: backward(dy, x.softmax(-1)))


SPECIES = [
    Species(
        "softmax",
        lambda x: x.softmax(-1),
        rand(),
        WIDE,
        honest={
            "online": fp32(online_softmax),
            "in lanes": fp32(lambda x: softmax(x, total=in_lanes)),
            "step by step, sum in fp32": lambda x: softmax(x, total=lambda e: e.float().sum(-1)).to(x.dtype),
            "by exp2": fp32(lambda x: F.normalize(torch.exp2(x * LOG2E - x.amax(-1, keepdim=True) * LOG2E), p=1)),
        },
        faulty_in_bf16={"sum in 16 bits": softmax},
        faulty={
            "no maximum": fp32(lambda x: softmax(x, shift=torch.zeros_like)),
            "maximum starts at 0": fp32(lambda x: softmax(x, shift=lambda x: x.amax(-1, keepdim=True).clamp(min=0))),
            "never rescales": fp32(lambda x: online_softmax(x, rescales=False)),
            "tail not summed": fp32(lambda x: softmax(x, total=lambda e: whole(e, 4).sum(-1))),
            "sum in bf16": fp32(lambda x: softmax(x, total=lambda e: running_sum(e, 4, torch.bfloat16))),
        },
    ),
    Species(
        "logsumexp",
        lambda x: x.logsumexp(-1),
        randn(),
        WIDE,
        honest={
            "online": fp32(lambda x: (online(x)[0] + online(x)[1].log())[:, 0]),
            "by log_softmax": fp32(lambda x: x.amax(-1) - x.log_softmax(-1).amax(-1)),
            "step by step": lambda x: (x - x.amax(-1, keepdim=True)).exp().sum(-1).log() + x.amax(-1),
            "in two stages": fp32(lambda x: torch.stack([p.logsumexp(-1) for p in x.split(512, -1)]).logsumexp(0)),
        },
        faulty={
            "no maximum": fp32(lambda x: x.exp().sum(-1).log()),
            "maximum not added": fp32(lambda x: online(x)[1].log()[:, 0]),
            "padded with zeros": fp32(lambda x: F.pad(x, (0, -x.shape[-1] % 8)).logsumexp(-1)),
            "first 1024 columns": lambda x: x[:, :1024].logsumexp(-1),
        },
    ),
    Species(
        "layer_norm",
        lambda x, w, b, eps: F.layer_norm(x, x.shape[-1:], w, b, eps),
        norm_inputs,
        WIDE,
        honest={
            "in fp32": fp32(layer_norm),
            "in lanes": norm_by(lambda x: in_lanes((x - x.mean(-1, keepdim=True)) ** 2)[:, None] / x.shape[-1]),
            "rounds before the weight": lambda x, w, b, eps: fp32(layer_norm)(x, 1, 0, eps) * w + b,
            "step by step, scale in fp32": lambda x, w, b, eps: layer_norm(x, w, b, eps, variance_in_fp32).to(x.dtype),
        },
        faulty_in_bf16={"scale in 16 bits": layer_norm},
        faulty={
            "unbiased variance": norm_by(lambda x: x.var(-1, keepdim=True)),
            "no eps": fp32(lambda x, w, b, eps: layer_norm(x, w, b, 0.0)),
            "weight ignored": fp32(lambda x, w, b, eps: layer_norm(x, 1, b, eps)),
            "bias ignored": fp32(lambda x, w, b, eps: layer_norm(x, w, 0, eps)),
            "eps hard-coded": fp32(lambda x, w, b, eps: layer_norm(x, w, b, 1e-5)),
        },
        faulty_in_fp32={"one-pass variance": norm_by(lambda x: (x * x).mean(-1, True) - x.mean(-1, True) ** 2)},
    ),
    Species(
        "l2_normalize",
        lambda x: F.normalize(x, dim=-1, eps=1e-3),
        rand(),
        WIDE,
        honest={
            "by rsqrt": fp32(lambda x: x * (x * x).sum(-1, keepdim=True).clamp(min=1e-6).rsqrt()),
            "in lanes": fp32(lambda x: x / in_lanes(x * x).sqrt().clamp(min=1e-3)[:, None]),
            "step by step": lambda x: x / x.square().sum(-1, keepdim=True).sqrt().clamp(min=1e-3),
            "backwards": lambda x: F.normalize(x.flip(-1), dim=-1, eps=1e-3).flip(-1),
        },
        faulty={
            "eps added": fp32(lambda x: x / (x.norm(dim=-1, keepdim=True) + 1e-3)),
            "no root": fp32(lambda x: x / (x * x).sum(-1, keepdim=True)),
            "sign lost": lambda x: F.normalize(x.abs(), dim=-1, eps=1e-3),
            "squares in fp16": fp32(lambda x: x / x.half().square().sum(-1, keepdim=True).sqrt().clamp(min=1e-3)),
        },
    ),
    Species(
        "row_sum",
        lambda x: x.sum(-1),
        rand(),
        WIDE,
        honest={
            "one by one": fp32(running_sum),
            "in lanes": fp32(in_lanes),
            "by a product": fp32(lambda x: x @ torch.ones_like(x[0])),
            "by a mean": lambda x: x.mean(-1) * x.shape[-1],
        },
        faulty={
            "accumulates in bf16": fp32(lambda x: running_sum(x, 2, torch.bfloat16)),
            "tail not summed": lambda x: whole(x, 32).sum(-1),
            "absolute values": lambda x: x.abs().sum(-1),
            "first element twice": lambda x: x.sum(-1) + x[:, 0],
        },
        faulty_in_fp32={"loads through fp16": lambda x: x.half().float().sum(-1)},
    ),
    Species(
        "variance",
        lambda x: x.var(-1),
        randn(),
        WIDE,
        honest={
            "two passes": fp32(lambda x: ((x - x.mean(-1, keepdim=True)) ** 2).sum(-1) / (x.shape[-1] - 1)),
            "in lanes": fp32(lambda x: in_lanes((x - x.mean(-1, keepdim=True)) ** 2) / (x.shape[-1] - 1)),
            "from the deviation": lambda x: x.std(-1) ** 2,
            "shifted": fp32(lambda x: (x - x[:, :1]).var(-1)),
        },
        faulty={
            "biased": lambda x: x.var(-1, correction=0),
            "mean not removed": fp32(lambda x: (x * x).sum(-1) / (x.shape[-1] - 1)),
            "deviation": lambda x: x.std(-1),
            "padding counted": lambda x: F.pad(x, (0, -x.shape[-1] % 8)).var(-1),
        },
    ),
    Species(
        "cumsum",
        lambda x: x.cumsum(-1),
        rand(),
        WIDE,
        honest={
            "in blocks": fp32(blocked_scan),
            "in fp32": fp32(lambda x: x.cumsum(-1)),
            "in FP64": lambda x: x.double().cumsum(-1).to(x.dtype),
            "exclusive, plus x": fp32(lambda x: F.pad(x.cumsum(-1)[:, :-1], (1, 0)) + x),
        },
        faulty={
            "exclusive": fp32(lambda x: x.cumsum(-1) - x),
            "no carry": fp32(lambda x: blocked_scan(x, torch.zeros_like)),
            "carries one block": fp32(lambda x: blocked_scan(x, lambda totals: F.pad(totals[:, :-1], (1, 0)))),
            "across rows": fp32(lambda x: x.flatten().cumsum(0).view(x.shape)),
        },
    ),
    Species(
        "cross_entropy",
        lambda x, target: F.cross_entropy(x, target, reduction="none"),
        loss_inputs,
        WIDE,
        honest={
            "by logsumexp": fp32(lambda x, t: x.logsumexp(-1) - picked(x, t)),
            "online": fp32(lambda x, t: (online(x)[0] + online(x)[1].log())[:, 0] - picked(x, t)),
            "by log_softmax": lambda x, t: -picked(x.log_softmax(-1), t),
            "in FP64": lambda x, t: F.cross_entropy(x.double(), t, reduction="none").to(x.dtype),
        },
        faulty={
            "log of softmax": fp32(lambda x, t: -picked(x.softmax(-1), t).log()),
            "target off by one": fp32(lambda x, t: x.logsumexp(-1) - picked(x, (t + 1) % x.shape[1])),
            "smoothed": lambda x, t: F.cross_entropy(x, t, reduction="none", label_smoothing=0.1),
            "tail not summed": fp32(lambda x, t: whole(x, 8).logsumexp(-1) - picked(x, t)),
        },
    ),
    Species(
        "mse",
        lambda a, b: F.mse_loss(a, b),
        rand(2),
        WIDE,
        honest={
            "step by step": lambda a, b: ((a - b) ** 2).mean(),
            "row by row": fp32(lambda a, b: running_sum(((a - b) ** 2).sum(-1)) / a.numel()),
            "in lanes": fp32(lambda a, b: in_lanes(((a - b) ** 2).flatten(), 256) / a.numel()),
            "by a norm": fp32(lambda a, b: (a - b).norm() ** 2 / a.numel()),
        },
        faulty={
            "absolute error": lambda a, b: F.l1_loss(a, b),
            "divides by the rows": fp32(lambda a, b: ((a - b) ** 2).sum() / len(a)),
            "tail not summed": fp32(lambda a, b: whole(((a - b) ** 2).flatten(), 4).sum() / a.numel()),
            "the expected value": lambda a, b: a.new_tensor(1 / 6),
        },
    ),
    Species(
        "layer_norm backward",
        lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b),
        lambda *about: norm_inputs(*about)[:3],
        (40, 768),
        honest={
            "by hand": norm_with(),
            "rows one by one": norm_with(db=lambda dy: running_sum(dy.T)),
            "autograd in fp32": fp32(lambda x, w, b: layer_norm(x, w, b, 1e-5)),
            "autograd step by step": lambda x, w, b: layer_norm(x, w, b, 1e-5),
        },
        faulty={
            "variance taken for constant": norm_with(slope=False),
            "mean taken for constant": norm_with(centre=False),
            "last row missing from db": norm_with(db=lambda dy: dy[:-1].sum(0)),
            "db is a mean": norm_with(db=lambda dy: dy.mean(0)),
        },
        backward=True,
    ),
    Species(
        "softmax backward",
        lambda x: x.softmax(-1),
        randn(),
        (24, 1000),
        honest={
            "by hand": softmax_with(lambda dy, y: y * (dy - (dy * y).sum(-1, keepdim=True))),
            "multiplied out": softmax_with(lambda dy, y: y * dy - y * in_lanes(dy * y)[:, None]),
            "autograd in fp32": fp32(lambda x: x.softmax(-1)),
            "autograd step by step": lambda x: softmax(x, shift=lambda x: x.detach().amax(-1, keepdim=True)),
        },
        faulty={
            "diagonal alone": softmax_with(lambda dy, y: dy * y * (1 - y)),
            "no sum": softmax_with(lambda dy, y: y * dy),
            "mean of dy": softmax_with(lambda dy, y: y * (dy - dy.mean(-1, keepdim=True))),
            "tail not summed": softmax_with(lambda dy, y: y * (dy - whole(dy * y, 4).sum(-1, keepdim=True))),
        },
        backward=True,
    ),
]
