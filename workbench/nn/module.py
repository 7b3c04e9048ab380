"""`RMSNorm`: `torch.nn.RMSNorm` with a choice of kernel."""

from typing import Any

import torch
from torch import Tensor

from workbench.nn.arguments import check_options
from workbench.nn.functional import rms_norm
from workbench.nn.trailing import over_trailing


def norm_trailing(
    x: Tensor, shape: tuple[int, ...], weight: Tensor | None, eps: float | None, **options: Any
) -> Tensor:
    """`rms_norm` over all of the trailing dimensions `shape`."""
    return over_trailing(lambda rows, flat: rms_norm(rows, flat, eps, **options), x, shape, weight)


torch.fx.wrap("norm_trailing")  # one node of a traced graph


class RMSNorm(torch.nn.RMSNorm):
    """Takes the arguments and the state dict of `torch.nn.RMSNorm`, and the options of `rms_norm`."""

    def __init__(
        self,
        normalized_shape: int | list[int] | torch.Size,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        kernel: str = "auto",
        weight_offset: float = 0.0,
        rounding: str = "once",
    ) -> None:
        check_options(kernel, rounding)
        self.kernel, self.weight_offset, self.rounding = kernel, weight_offset, rounding
        super().__init__(normalized_shape, eps, elementwise_affine, device, dtype)

    def reset_parameters(self) -> None:
        """The factor starts at 1, so Gemma's weight starts at 0."""
        if self.weight is not None:
            torch.nn.init.constant_(self.weight, 1.0 - self.weight_offset)

    def forward(self, x: Tensor) -> Tensor:
        options = {"kernel": self.kernel, "weight_offset": self.weight_offset, "rounding": self.rounding}
        return norm_trailing(x, self.normalized_shape, self.weight, self.eps, **options)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, kernel={self.kernel!r}"
