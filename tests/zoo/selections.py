import torch
import torch.nn.functional as F

from tests.zoo.species import Species, fp32, rand, randn, whole

FP8 = torch.float8_e4m3fn


def last_argmax(x):
    return x.shape[-1] - 1 - x.flip(-1).argmax(-1)


def by_sorting(x, k, order=lambda x: x):
    indices = order(x).argsort(dim=-1, descending=True, stable=True)[:, :k]
    return x.gather(1, indices), indices


def from_the_end(x, k):
    values, indices = x.flip(-1).topk(k)
    return values, x.shape[-1] - 1 - indices


def one_at_a_time(x, k, forgets=False):
    left, found = x.clone(), []
    for _ in range(k):
        found.append(left.argmax(-1, keepdim=True))
        left = left if forgets else left.scatter(1, found[-1], -torch.inf)
    return x.gather(1, torch.cat(found, 1)), torch.cat(found, 1)


def quantize(dtype, largest, peak=lambda x: x.abs().amax(-1, keepdim=True), scaled=torch.div, rounded=None):
    def kernel(x):
        scale = peak(x.float()).clamp(min=1e-12) / largest
        values = scaled(x.float(), scale).clamp(-largest, largest)
        return (rounded or (torch.clone if dtype == FP8 else torch.round))(values).to(dtype), scale

    return kernel


def quantizers(dtype, largest, truncated):
    return {
        "honest": {
            "by the inverse": quantize(dtype, largest, scaled=lambda x, scale: x * scale.reciprocal()),
            "in FP64": quantize(dtype, largest, scaled=lambda x, scale: x.double() / scale),
            "peak by a norm": quantize(dtype, largest, lambda x: x.norm(torch.inf, -1, keepdim=True)),
            "peak of both ends": quantize(dtype, largest, lambda x: torch.maximum(x.amax(-1, True), -x.amin(-1, True))),
        },
        "faulty": {
            "truncates": quantize(dtype, largest, rounded=truncated),
            "no absolute value": quantize(dtype, largest, lambda x: x.amax(-1, keepdim=True)),
            "one scale": quantize(dtype, largest, lambda x: x.abs().amax().expand(len(x), 1)),
            "tail not in the peak": quantize(dtype, largest, lambda x: whole(x, 8).abs().amax(-1, keepdim=True)),
        },
    }


def bag_inputs(shape, dtype, device):
    bags, entries, width = shape
    return [torch.randint(entries, (bags, 6), device=device), torch.randn(entries, width, dtype=dtype, device=device)]


def pool(x, fill=-torch.inf, size=3):
    windows = F.pad(x, (1, 1, 1, 1), value=fill).unfold(2, 3, 2).unfold(3, 3, 2)
    return windows[..., :size, :size].amax((-1, -2))


def count_above(x, limit):
    return (x > limit).sum(-1), x > limit


SPECIES = [
    Species(
        "argmax",
        lambda x: x.argmax(-1),
        rand(),
        (24, 2000),
        honest={
            "the last of equals": last_argmax,
            "by max": lambda x: x.float().max(-1).indices,
            "by topk": lambda x: x.topk(1).indices[:, 0],
            "by argmin": lambda x: (-x).argmin(-1),
        },
        faulty={
            "starts from 0": lambda x: x.clamp(min=0).argmax(-1),
            "tail not searched": lambda x: whole(x, 32).argmax(-1),
            "by magnitude": lambda x: x.abs().argmax(-1),
            "index in 8 bits": lambda x: x.argmax(-1) % 256,
            "int32": lambda x: x.argmax(-1).int(),
        },
        faulty_in_fp32={"compares in bf16": lambda x: x.bfloat16().argmax(-1)},
    ),
    Species(
        "topk",
        lambda x, k: x.topk(k),
        lambda *about: [*randn()(*about), 4],
        (24, 500),
        honest={
            "by sorting": by_sorting,
            "from the end": from_the_end,
            "one at a time": one_at_a_time,
            "in fp32": fp32(lambda x, k: x.topk(k)),
        },
        faulty={
            "the same one again": lambda x, k: one_at_a_time(x, k, forgets=True),
            "by magnitude": lambda x, k: by_sorting(x, k, torch.abs),
            "rising": lambda x, k: [each.flip(-1) for each in x.topk(k)],
            "indices from 1": lambda x, k: (x.topk(k).values, x.topk(k).indices + 1),
        },
    ),
    Species(
        "quantize_int8", quantize(torch.int8, 127), randn(), (24, 1000), **quantizers(torch.int8, 127, torch.trunc)
    ),
    Species(
        "quantize_fp8",
        quantize(FP8, 448),
        randn(),
        (24, 1000),
        **quantizers(FP8, 448, lambda x: (x.view(torch.int32) & -(1 << 20)).view(torch.float32)),
    ),
    Species(
        "embedding_bag",
        lambda indices, table: F.embedding(indices, table).mean(1),
        bag_inputs,
        (30, 200, 96),
        honest={
            "in fp32": fp32(lambda i, t: t[i].mean(1)),
            "one by one": fp32(lambda i, t: sum(t[each] for each in i.T) / 6),
            "by a product": fp32(lambda i, t: F.one_hot(i, len(t)).sum(1).float() @ t / 6),
            "fused": lambda i, t: F.embedding_bag(i, t, mode="mean"),
        },
        faulty={
            "a sum": lambda i, t: t[i].sum(1),
            "last index dropped": lambda i, t: t[i[:, :-1]].mean(1),
            "0 taken for padding": lambda i, t: F.embedding_bag(i, t, mode="mean", padding_idx=0),
            "repeats counted once": fp32(lambda i, t: F.one_hot(i, len(t)).amax(1).float() @ t / 6),
        },
    ),
    Species(
        "max_pool",
        lambda x: F.max_pool2d(x, 3, 2, 1),
        rand(),
        (2, 6, 40, 40),
        honest={
            "by windows": pool,
            "in fp32": fp32(pool),
            "rows, then columns": lambda x: F.max_pool2d(
                F.max_pool2d(x, (1, 3), (1, 2), (0, 1)), (3, 1), (2, 1), (1, 0)
            ),
            "transposed": lambda x: pool(x.mT).mT,
        },
        faulty={
            "padded with zeros": lambda x: pool(x, 0.0),
            "window of 2": lambda x: pool(x, size=2),
            "starts from -100": lambda x: pool(x).clamp(min=-100),
            "average": lambda x: F.avg_pool2d(x, 3, 2, 1),
        },
    ),
    Species(
        "count_above",
        count_above,
        lambda *about: [*randn()(*about), 0.3],
        (24, 1000),
        honest={
            "compares in fp32": lambda x, limit: count_above(x.float(), limit),
            "compares in FP64": lambda x, limit: count_above(x.double(), limit),
            "by the rest": lambda x, limit: (x.shape[-1] - (x <= limit).sum(-1), ~(x <= limit)),
            "by a difference": lambda x, limit: count_above(x.float() - limit, 0),
        },
        faulty={
            "by magnitude": lambda x, limit: count_above(x.abs(), limit),
            "limit hard-coded": lambda x, limit: count_above(x, 0.3),
            "count in 8 bits": lambda x, limit: ((x > limit).sum(-1) % 256, x > limit),
            "tail not counted": lambda x, limit: (whole(x > limit, 8).sum(-1), x > limit),
        },
    ),
]
