"""Which of our kernels `auto` runs for cross-entropy, and what stands in for them off the GPU.

forward: (logits, target, weight, ignore_index, smoothing, temperature, entropy) -> [loss, statistics(, entropy)]
backward: (logits, target, weight, statistics, dloss, dentropy, ignore_index, smoothing, temperature) -> [dlogits]
"""

import torch
from torch import Tensor

from workbench.kernels import launchers
from workbench.kernels.cross_entropy import blockwise


def choose(logits: Tensor) -> str:
    """The fused kernel gives a row a few blocks at the most, so it needs many rows to fill the GPU."""
    language, width = "cuda" if launchers.can_build_cuda() else "triton", logits.shape[-1]
    if width <= launchers.INVARIANT_WIDTH:
        return f"{language}_fused"
    is_idle = logits.numel() // width < 2 * torch.cuda.get_device_properties(logits.device).multi_processor_count
    return f"{language}_{'two_stage' if is_idle else 'fused'}"


def backend(kernel: str, logits: Tensor) -> launchers.Backend:
    if kernel == "auto" and not logits.is_cuda:
        return launchers.Backend(blockwise.forward, blockwise.backward)
    return launchers.backend("cross_entropy", choose(logits) if kernel == "auto" else kernel, logits.is_cuda)
