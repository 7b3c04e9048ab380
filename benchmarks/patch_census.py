"""Which of the norm classes in the installed transformers `patch` takes, each checked against its stock output."""

import inspect
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
import transformers

from benchmarks.page import machine_suffix, publish
from workbench.nn.patching import patch
from workbench.ops.tensors import default_device
from workbench.reporting.text import table

WIDTH, KERNEL = 64, "cuda_fused"
_EPSILONS = "rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_eps"
CONFIG = SimpleNamespace(hidden_size=WIDTH, d_model=WIDTH, **dict.fromkeys(_EPSILONS, 1e-5))


def norm_classes() -> Iterator[type]:
    for path in sorted(Path(transformers.__file__).parent.glob("models/*/modeling_*.py")):
        if names := re.findall(r"(?m)^class (\w*Norm\w*)\(", path.read_text("utf-8")):
            with suppress(ImportError):  # it needs a package that is not installed
                module = import_module(f"transformers.models.{path.parent.name}.{path.stem}")
                yield from (kind for name in names if issubclass(kind := getattr(module, name), torch.nn.Module))


def build(kind: type) -> Any:
    """With the first of the usual arguments that gives a module for rows of WIDTH, or None."""
    first = next(iter(inspect.signature(kind).parameters), "eps")
    for arguments in (
        [()] if "eps" in first else [(CONFIG,), (WIDTH,), (WIDTH, 1e-5), (CONFIG, WIDTH)]["conf" not in first :]
    ):
        with suppress(Exception):
            module = kind(*arguments)
            if module(torch.ones(2, 3, WIDTH)).shape == (2, 3, WIDTH):
                return module.to(default_device())
    return None


def is_plain(module: Any) -> bool:
    """Judged without `patch`: it has no layers of its own, and before training it only normalises."""
    x = 2 * torch.randn(2, 3, WIDTH, device=default_device()) + 1
    normed = (norm(x, (WIDTH,)) for norm in (F.rms_norm, F.layer_norm))
    return not any(module.children()) and any(torch.allclose(module(x), y, 1e-3, 1e-3) for y in normed)


def agrees(module: Any) -> bool:
    """On other parameters and inputs than the probe's, in each pair of dtypes."""
    for dtype, own in itertools.product([torch.float32, torch.bfloat16], repeat=2):
        for parameter in module.to(own).parameters():
            parameter.normal_(0.5, 1)
        x = (3 * torch.randn(4, 8, WIDTH, device=default_device()) - 1).to(dtype)
        try:
            stock = module(x)
        except RuntimeError:  # it does not take this pair
            continue
        with patch(module, KERNEL):
            ours = module(x)
        if ours.dtype != stock.dtype or torch.isclose(ours, stock, 1e-5, 1e-5).float().mean() < 0.99:
            return False
    return True


@torch.no_grad()
def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    counts, rows = Counter[str](), []
    for kind in norm_classes():
        if (module := build(kind)) is None:
            counts["take no rows of one tensor, or could not be built"] += 1
            continue
        sort = "plain" if is_plain(module) else "other"
        with patch(module, KERNEL) as result:
            is_taken = "" in result.replaced
            has_bf16 = is_taken and (torch.bfloat16, torch.bfloat16, None) in module.workbench_formula.roundings
        outcome = "left alone" if not is_taken else "taken" if agrees(module) else "TAKEN WRONGLY"
        outcome += ", but not in bf16" * (is_taken and not has_bf16)
        counts[f"{sort}, {outcome}"] += 1
        rows += [[kind.__name__, sort, outcome, result.reasons.get("", "")]] * (outcome != "taken")
    publish(
        "patch_census",
        "The norms of transformers that `patch` takes",
        f"transformers {transformers.__version__} has {counts.total()} modules with Norm in their class's name. "
        "One is plain if, newly built, it gives an RMSNorm or a LayerNorm of its input. One that is taken, on "
        f"{KERNEL}, must give the stock dtype and 99% of the stock values, for x and parameters in fp32 and bf16.",
        table(["classes", "count"], sorted(counts.items())),
        table(["class", "sort", "outcome", "reason"], rows),
        suffix=machine_suffix(),
    )


if __name__ == "__main__":
    main()
