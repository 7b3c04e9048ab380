"""Which of our kernels `auto` runs for cross-entropy, and what stands in for them off the GPU.

forward: (logits, target, weight, ignore_index, smoothing, temperature, entropy) -> [loss, statistics(, entropy)]
backward: (logits, target, weight, statistics, dloss, dentropy, ignore_index, smoothing, temperature) -> [dlogits]
"""

from torch import Tensor

from workbench.kernels import launchers
from workbench.kernels.cross_entropy import blockwise


def choose(logits: Tensor) -> str:
    """Nothing is read twice here, and two stages spread a wide row more evenly, however many rows there are."""
    language = "cuda" if launchers.can_build_cuda() else "triton"
    return f"{language}_{'fused' if logits.shape[-1] <= launchers.INVARIANT_WIDTH else 'two_stage'}"


def backend(kernel: str, logits: Tensor) -> launchers.Backend:
    if kernel == "auto" and not logits.is_cuda:
        return launchers.Backend(blockwise.forward, blockwise.backward)
    return launchers.backend("cross_entropy", choose(logits) if kernel == "auto" else kernel, logits.is_cuda)
