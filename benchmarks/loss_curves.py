"""Whether `patch` moves a training run any more than a change among PyTorch's own kernels does."""

import csv
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import clip_grad_norm_, parameters_to_vector, vector_to_parameters

from benchmarks.page import FOLDER, publish, require_gpu
from workbench.models import loading
from workbench.models.norms import known_norms
from workbench.models.request import Request
from workbench.models.training import IGNORED, mask_tokens
from workbench.models.variants import with_forwards
from workbench.nn.patching import Patch, patch
from workbench.reporting.text import spread, table
from workbench.timing.statistics import ratio
from workbench.torch_internals import compile_for_each_shape

STEPS, BATCH, TOKENS = 100, 8, 256
RATE, WARM_UP = 1e-4, 20
STOCK, AGAIN, PATCHED = "stock", "stock again", "patched"

Variant = Callable[[Any], AbstractContextManager[Any]]


@contextmanager
def compiled_norms(model: Any) -> Iterator[Patch]:
    """A stock LayerNorm is PyTorch's fused one already, so only this gives it another kernel."""
    forwards = {norm: compile_for_each_shape(norm.forward) for norm in known_norms(model).values()}
    with with_forwards(forwards), patch(model, "torch", only=lambda module: module not in forwards) as patched:
        yield patched


VARIANTS: dict[str, Variant] = {
    STOCK: lambda _: nullcontext(),
    AGAIN: lambda _: nullcontext(),
    "PyTorch's memory-efficient attention": lambda _: sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
    "PyTorch's unfused attention": lambda _: sdpa_kernel(SDPBackend.MATH),
    "PyTorch's fused norm and fp32 loss": lambda model: patch(model, "torch"),
    "torch.compile's norm and fp32 loss": compiled_norms,
    PATCHED: patch,
}


def batches(model: Any, steps: int) -> list[tuple[Tensor, Tensor]]:
    """Inputs and labels, from Python's own help text. Each word is a token."""
    words = " ".join(topics.values()).split()
    numbers = {word: 1 + place % (model.config.vocab_size - 1) for place, word in enumerate(dict.fromkeys(words))}
    windows = torch.tensor([numbers[word] for word in words], device=model.device).unfold(0, TOKENS, 1)
    drawn = [windows[torch.randint(len(windows), (BATCH,))] for _ in range(steps)]
    return [mask_tokens(ids, 0) if loading.is_masked(model.config) else (ids, ids) for ids in drawn]


def curve(model: Any, data: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Trains on the model's own loss, with an fp32 copy of the weights in the optimizer.

    What is recorded is PyTorch's fp32 loss on the logits, so that every variant is measured alike.
    """
    weights = sorted(model.parameters(), key=lambda each: each.numel() % 8)  # odd sizes last, to keep the rest aligned
    flat = parameters_to_vector(weights).detach()
    vector_to_parameters(flat, weights)  # they become views of it, so an update is a few launches
    master = flat.float()
    optimizer, losses = torch.optim.AdamW([master], RATE, fused=True), []
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / WARM_UP, total_iters=WARM_UP)
    for ids, labels in data:
        output = model(input_ids=ids, labels=labels)
        master.grad = torch.cat([each.flatten() for each in torch.autograd.grad(output.loss, weights)]).float()
        clip_grad_norm_(master, 1.0)
        optimizer.step()
        schedule.step()
        flat.copy_(master)
        with torch.no_grad():
            targets = labels if loading.is_masked(model.config) else F.pad(labels[:, 1:], (0, 1), value=IGNORED)
            losses.append(F.cross_entropy(output.logits.flatten(0, 1).float(), targets.flatten()))
    return torch.stack(losses).cpu()


def curves(folder: Path, layers: int | None, seeds: int, device: torch.device) -> dict[str, Tensor]:
    """[seed, step] for each variant. A seed sets the weights and the data. Dropout is off: its masks would differ."""
    found: dict[str, list[Tensor]] = {name: [] for name in VARIANTS}
    for name, variant in VARIANTS.items():
        for seed in range(seeds):
            request = Request(str(folder), (), "bf16", True, layers, BATCH, TOKENS, seed)
            model = loading.load_model(folder, loading.read_config(folder, request), request, device)
            with variant(model):
                found[name].append(curve(model, batches(model, STEPS)))
    return {name: torch.stack(own) for name, own in found.items()}


def verdict(gaps: dict[str, Tensor]) -> str:
    ours = gaps[PATCHED].mean()
    others = [gap.mean() for name, gap in gaps.items() if name not in (AGAIN, PATCHED)]
    nearer = sum(bool(other < ours) for other in others)
    return f"In the mean, {nearer} of the {len(others)} other kernels stay nearer to the stock curve than ours do."


def save(found: dict[str, Tensor], gaps: dict[str, Tensor], stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    with stem.with_suffix(".csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["seed", "step", *found])
        for seed, own in enumerate(torch.stack(list(found.values()), -1).tolist()):
            writer.writerows([seed, step, *(f"{loss:.6f}" for loss in row)] for step, row in enumerate(own))

    figure = Figure((10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(found[STOCK][0], "-", color="grey", label=STOCK)
    left.plot(found[PATCHED][0], ":", color="black", label=PATCHED)
    for name, gap in gaps.items():
        right.plot(gap.mean(0), label=name, color="black" if name == PATCHED else None, linewidth=1)
    left.set(xlabel="step", ylabel="loss, first seed")
    right.set(xlabel="step", ylabel="mean distance from stock", yscale="log")
    left.legend()
    right.legend(fontsize="small")
    figure.savefig(stem.with_suffix(".png"), dpi=90)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with a config.json")
    parser.add_argument("--layers", type=int, help="keep only the first so many")
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 100), metavar="N")
    options = parser.parse_args()
    require_gpu()
    found = curves(options.folder, options.layers, options.seeds, torch.device("cuda"))
    stock, suffix = found[STOCK], "_" + options.folder.name.split("-")[0].replace(".", "_")
    gaps = {name: (own - stock).abs() for name, own in found.items() if name != STOCK}
    save(found, gaps, FOLDER / f"loss_curves{suffix}")
    means = {name: gap.mean(1).tolist() for name, gap in gaps.items()}  # for each seed
    others = [name for name in gaps if name not in (AGAIN, PATCHED) and all(means[name])]
    over = {name: spread(ratio(means[PATCHED], means[name])) for name in others}
    rows = [[name, f"{gap.mean():.1e}", f"{gap.max():.1e}", over.get(name, "")] for name, gap in gaps.items()]
    publish(
        "loss_curves",
        f"Loss curves of {options.folder.name}",
        f"{STEPS} steps of AdamW from random bf16 weights, on batches of {BATCH}x{TOKENS} words, with {options.seeds} "
        f"seeds. The stock loss falls from {stock[:, 0].mean():.2f} to {stock[:, -1].mean():.2f}. {verdict(gaps)}",
        table(["distance from the stock curve", "mean", "largest", "ours over it (95% interval, by seed)"], rows),
        f"![The curves, and their distance from the stock one](loss_curves{suffix}.png)",
        suffix=suffix,
    )


if __name__ == "__main__":
    main()
