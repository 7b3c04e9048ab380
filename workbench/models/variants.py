"""The ways to compute a model's norms that stand side by side: stock, PyTorch's fused one, Liger's, ours."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from torch import Tensor

from workbench.kernels.kernel import Function
from workbench.kernels.rms_norm import peers, pytorch
from workbench.models.loading import eps_and_rounding, known_norms
from workbench.nn.patching import family_of, patch
from workbench.overrides import overridden
from workbench.runs.records import STOCK

Variant = Callable[[], AbstractContextManager[Any]]  # the model has these norms inside the block


def _forward(function: Function, norm: Any, eps: float, x: Tensor) -> Tensor:
    y: Tensor = function(x, norm.weight, eps)
    return y


@contextmanager
def _using(model: Any, for_offset: dict[float, Function]) -> Iterator[None]:
    with ExitStack() as stack:
        for norm in known_norms(model).values():
            eps, rounding = eps_and_rounding(norm)
            function = for_offset[float(rounding == "gemma")]
            stack.enter_context(overridden(norm, "forward", partial(_forward, function, norm, eps)))
        yield


def public_variants(model: Any) -> dict[str, Variant]:
    """PyTorch's runs as one launch, which is its fastest form, and so rounds once where Llama rounds twice."""
    offsets = (0.0, 1.0)
    functions: dict[str, dict[float, Function]] = {
        "torch": {o: partial(pytorch.rms_norm, weight_offset=o) for o in offsets}
    }
    with suppress(NotImplementedError):  # not installed, or no GPU
        on_gpu = model.device.type == "cuda"
        functions["liger"] = {o: peers.load("liger", on_gpu, o, not o).function("rms_norm") for o in offsets}
    return {name: partial(_using, model, for_offset) for name, for_offset in functions.items()}


def timed_variants(model: Any) -> dict[str, Variant]:
    return {STOCK: nullcontext, **public_variants(model), "auto": partial(patch, model, only=family_of)}
