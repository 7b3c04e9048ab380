"""`cross_entropy` and `token_log_probs`, which are one operator."""

import math
from typing import Any, Literal, overload

import torch
from torch import Tensor

from workbench.kernels.cross_entropy import pytorch
from workbench.kernels.cross_entropy.backends import backend
from workbench.kernels.precision import widened
from workbench.nn.arguments import check_kernel, check_parameter, check_rows, readable, readable_weight
from workbench.nn.launch_operator import Operator, wants_gradient
from workbench.nn.routing import Route
from workbench.nn.transforms import pull_back_saved

_REDUCTIONS = ("mean", "sum", "none")
_IGNORE_NONE = -(1 << 62)  # an ignore_index that no token has
_INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _readable_weight(weight: Tensor | None) -> Tensor | None:
    return None if weight is None else readable_weight(weight.float(), weight)


def _check_classes(target: Tensor, classes: int, ignore_index: int) -> None:
    """On a GPU this would make the host wait, so there the kernels answer with NaN."""
    strays = target[((target < 0) | (target >= classes)) & (target != ignore_index)]
    if len(strays):
        name = "tokens" if ignore_index == _IGNORE_NONE else "target"
        raise IndexError(f"{name} holds {int(strays[0])}, but the logits have the classes 0 to {classes - 1}")


def _allocate_forward(
    logits: Tensor, target: Tensor, weight: Any, ignore_index: int, smoothing: float, temperature: float,
    entropy: bool, *_: Any,
) -> list[Tensor]:  # fmt: skip
    shapes = [target.shape, (target.numel(), 3), *[target.shape] * entropy]
    return [logits.new_empty(shape, dtype=torch.float32) for shape in shapes]


def _run_forward(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float, temperature: float,
    entropy: bool, kernel: str,
) -> list[Tensor]:  # fmt: skip
    """[loss, statistics], or [loss, statistics, entropy]."""
    options = (ignore_index, smoothing, temperature, entropy)
    if logits.numel() == 0:
        return _allocate_forward(logits, target, weight, *options)
    if not logits.is_cuda:
        _check_classes(target, logits.shape[-1], ignore_index)
    return backend(kernel, logits).forward(readable(logits), target.contiguous(), _readable_weight(weight), *options)


def _allocate_backward(logits: Tensor, *_: Any) -> list[Tensor]:
    return [logits.new_empty(logits.shape)]


def _run_backward(
    logits: Tensor, target: Tensor, weight: Tensor | None, statistics: Tensor, dloss: Tensor, dentropy: Tensor | None,
    ignore_index: int, smoothing: float, temperature: float, kernel: str,
) -> list[Tensor]:  # fmt: skip
    if logits.numel() == 0:
        return _allocate_backward(logits)
    inputs = readable(logits), target.contiguous(), _readable_weight(weight), statistics.contiguous()
    grads = dloss.contiguous(), None if dentropy is None else dentropy.contiguous()
    return backend(kernel, logits).backward(*inputs, *grads, ignore_index, smoothing, temperature)


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    """Keeps the logits as they are, and three floats for each row."""
    logits, target, weight, ctx.ignore_index, ctx.smoothing, ctx.temperature, _, ctx.kernel = inputs
    ctx.save_for_backward(logits, target, weight, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # an entropy that is only logged then costs backward nothing


def _differentiate(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    logits, target, weight, statistics = ctx.saved_tensors
    dloss = statistics.new_zeros(target.shape) if grads[0] is None else grads[0]
    dentropy = grads[2] if len(grads) > 2 else None
    options = ctx.ignore_index, ctx.smoothing, ctx.temperature, ctx.kernel
    (dlogits,) = BACKWARD(logits, target, weight, statistics, dloss, dentropy, *options)
    return dlogits, *(None,) * 7


def _formula(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float, temperature: float,
    entropy: bool,
) -> list[Tensor]:  # fmt: skip
    if ignore_index != _IGNORE_NONE:
        return [pytorch.cross_entropy(logits, target, weight, ignore_index, smoothing)]
    log_probs, *entropies = pytorch.token_log_probs(logits, target, temperature, entropy)
    return [-log_probs, *entropies]


def _differentiate_formula(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    logits, target, weight, _ = ctx.saved_tensors
    arguments = [logits, target, weight, ctx.ignore_index, ctx.smoothing, ctx.temperature, len(grads) > 2]
    return pull_back_saved(ROUTE.in_pytorch, arguments, [grads[0], *grads[2:]])[0], *(None,) * 7


FORWARD = Operator("cross_entropy", _run_forward, _allocate_forward)
BACKWARD = Operator("cross_entropy_backward", _run_backward, _allocate_backward)
FORWARD.define_gradient(_save, _differentiate, _differentiate_formula)
ROUTE = Route(FORWARD, _formula, rows=2, tensors=3, keeps_statistics=True, serves_the_cpu=True)


def _check_logits(logits: Tensor, kernel: str) -> None:
    check_rows("logits", logits)
    check_kernel(kernel)
    if logits.shape[-1] == 0:
        raise ValueError(f"logits has shape {tuple(logits.shape)}, but needs at least one class")


def _checked_indices(name: str, indices: Tensor, logits: Tensor) -> Tensor:
    if not isinstance(indices, Tensor) or indices.dtype not in _INDEX_DTYPES:
        raise TypeError(f"{name} is {getattr(indices, 'dtype', type(indices).__name__)}, but must hold integers")
    if indices.shape != logits.shape[:-1]:
        raise ValueError(
            f"{name} has shape {tuple(indices.shape)}, but logits of shape {tuple(logits.shape)} "
            f"need {tuple(logits.shape[:-1])}: the classes are the last dimension"
        )
    if indices.device != logits.device:
        raise ValueError(f"{name} is on {indices.device} but logits is on {logits.device}")
    return indices.long()


def _total_weight(target: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    counts = target != ignore_index
    if weight is None:
        return counts.sum()
    return torch.where(counts, widened(weight)[target.clamp(0, len(weight) - 1)], 0.0).sum()


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    kernel: str = "auto",
) -> Tensor:
    """`F.cross_entropy` over the last dimension, as an fp32 loss, with no copy of the logits.

    A target that is neither a class nor `ignore_index` raises on the CPU. On a GPU it makes its row's loss and
    gradient NaN.

    Args:
        logits: [..., classes]. They are only read, and may be a slice such as `logits[:, :-1]`.
        target: a class for each row.
        weight: one for each class. The mean divides by the weights of the rows that count.
        reduction: `mean`, `sum` or `none`.
        kernel: as for `rms_norm`.
    """
    _check_logits(logits, kernel)
    target = _checked_indices("target", target, logits)
    check_parameter("weight", weight, "logits", logits)
    if wants_gradient(weight):
        raise ValueError("weight requires a gradient, but the class weights get none; pass weight.detach()")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing is {label_smoothing}, but must be from 0 to 1")
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction is {reduction!r}, but must be one of {', '.join(_REDUCTIONS)}")

    losses = ROUTE(logits, target, weight, ignore_index, float(label_smoothing), 1.0, False, kernel)[0]
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / _total_weight(target, weight, ignore_index)


@overload
def token_log_probs(
    logits: Tensor, tokens: Tensor, temperature: float = ..., *, entropy: Literal[False] = ..., kernel: str = ...
) -> Tensor: ...
@overload
def token_log_probs(
    logits: Tensor, tokens: Tensor, temperature: float = ..., *, entropy: Literal[True], kernel: str = ...
) -> tuple[Tensor, Tensor]: ...
def token_log_probs(
    logits: Tensor, tokens: Tensor, temperature: float = 1.0, *, entropy: bool = False, kernel: str = "auto"
) -> Tensor | tuple[Tensor, Tensor]:
    """log_softmax(logits / temperature) at each row's token, in fp32, with no copy of the logits.

    A token that is no class is treated as a target is by `cross_entropy`. None is ignored.

    Args:
        entropy: also return the entropy of each row's distribution at that temperature. Both have gradients.
    """
    _check_logits(logits, kernel)
    tokens = _checked_indices("tokens", tokens, logits)
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature is {temperature}, but must be above 0 and finite")

    losses, *entropies = ROUTE(logits, tokens, None, _IGNORE_NONE, 0.0, float(temperature), bool(entropy), kernel)
    return (-losses, entropies[0]) if entropy else -losses
