"""The peak memory of the loss and of token_log_probs, beside PyTorch's and Liger's."""

import gc
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.page import publish, require_gpu
from workbench.nn.cross_entropy import cross_entropy, token_log_probs
from workbench.reporting.text import table

SIZE = (4, 1025, 151936)  # sequences, positions, vocabulary
Loss = Callable[[Tensor, Tensor], Tensor]


def _liger(logits: Tensor, tokens: Tensor, reduction: str = "mean") -> Tensor:
    from liger_kernel.transformers.functional import liger_cross_entropy

    loss: Tensor = liger_cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction=reduction, in_place=True)
    return loss


def _gather(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.float().log_softmax(-1).gather(-1, tokens[..., None])


CALLS: dict[str, Loss] = {
    "workbench.cross_entropy": cross_entropy,
    "F.cross_entropy, cast to fp32": lambda x, tokens: F.cross_entropy(x.float().flatten(0, 1), tokens.flatten()),
    "F.cross_entropy, in bf16": lambda x, tokens: F.cross_entropy(x.flatten(0, 1), tokens.flatten()),
    "Liger's loss": _liger,
    "workbench.token_log_probs": token_log_probs,
    "the same with the entropy": lambda x, tokens: sum(token_log_probs(x, tokens, entropy=True), x.new_zeros(())),
    "log_softmax in fp32, then gather": _gather,
    "Liger's loss for each token": lambda x, tokens: _liger(x, tokens, "none"),
}


def peak_mebibytes(call: Loss, sliced: bool, trains: bool) -> str:
    """Beyond the logits themselves. The gradient is that of what the call was given."""
    logits = torch.randn(SIZE, dtype=torch.bfloat16, device="cuda")[:, :-1]
    logits = (logits if sliced else logits.contiguous()).requires_grad_(trains)
    tokens = torch.randint(SIZE[-1], logits.shape[:-1], device="cuda")
    gc.collect()  # or an earlier call's tensors may be freed during this one, and hide part of its peak
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss = call(logits, tokens).sum()
    if trains:
        torch.autograd.grad(loss, logits)
    return f"{(torch.cuda.max_memory_allocated() - before) / 2**20:.1f}"


def main() -> None:
    require_gpu()
    settings = [(sliced, trains) for sliced in (False, True) for trains in (False, True)]
    rows = [[name, *(peak_mebibytes(call, *setting) for setting in settings)] for name, call in CALLS.items()]
    sequences, positions, vocabulary = SIZE
    publish(
        "loss_memory",
        "Peak memory of the loss",
        f"MiB that a call allocates at its peak, for bf16 logits of {sequences}x{positions - 1}x{vocabulary}, which "
        f"themselves take {sequences * (positions - 1) * vocabulary * 2 / 2**20:.0f}. The slice is `logits[:, :-1]`. "
        "Liger writes its gradient over contiguous logits, which are then lost.",
        table(["call", "forward", "with backward", "slice, forward", "slice, with backward"], rows),
    )


if __name__ == "__main__":
    main()
