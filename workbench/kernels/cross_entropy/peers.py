"""The public kernels that `--peers` enters."""

from typing import Any

import torch
from torch import Tensor

from workbench.kernels.cross_entropy import pytorch
from workbench.kernels.kernel import Function
from workbench.torch_internals import compile_for_each_shape


def _liger() -> Function:
    """Liger's kernels, launched as its own function launches them on an H100.

    That function also checks the targets on the host, which no CUDA graph can hold. It writes the gradient over
    the logits, which the bench forbids. So where a gradient is wanted it gets a copy, and that is in its time.
    """
    from liger_kernel.ops import cross_entropy as liger

    def launch(logits: Tensor, target: Tensor, has_gradients: bool) -> Tensor:
        (rows, width), loss = logits.shape, logits.new_empty(len(logits), dtype=torch.float32)
        unused = {"weight_ptr": None, "z_loss_ptr": None, "token_accuracy_ptr": None, "predicted_tokens_ptr": None}
        liger.liger_cross_entropy_kernel[(rows,)](
            X_ptr=logits, X_stride=logits.stride(0), Y_ptr=target, Y_stride=1, loss_ptr=loss, loss_stride=1,
            token_accuracy_stride=0, predicted_tokens_stride=0, n_cols=width, n_non_ignore=rows,
            sum_non_ignore_weight=rows, weight_sum=0.0, ignore_index=-100, lse_square_scale=0.0, label_smoothing=0.0,
            reduction="none", softcap=None, RETURN_Z_LOSS=False, RETURN_TOKEN_ACCURACY=False,
            RETURN_PREDICTED_TOKENS=False, BLOCK_SIZE=min(liger.MAX_FUSED_SIZE, 1 << (width - 1).bit_length()),
            HAS_WEIGHT=False, HAS_SOFTCAPPING=False, HAS_GRADIENTS=has_gradients, num_warps=32, **unused,
        )  # fmt: skip
        return loss

    class Trained(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, logits: Tensor, target: Tensor) -> Tensor:
            ctx.gradient = logits.clone()
            return launch(ctx.gradient, target, has_gradients=True)

        @staticmethod
        def backward(ctx: Any, dloss: Tensor) -> tuple[Tensor, None]:
            return liger.cross_entropy_backward(vars(ctx).pop("gradient"), dloss, in_place=True), None

    return lambda logits, target: (
        Trained.apply(logits, target) if logits.requires_grad else launch(logits, target, False)
    )


LOADERS = {"torch_compile": lambda: compile_for_each_shape(pytorch.cross_entropy), "liger": _liger}
