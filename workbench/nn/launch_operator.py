"""A function that launches kernels, as a `torch.library` operator and by the cheaper ways that eager calls allow."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.nn.torch_internals import is_batched, is_direct, is_transformed

Run = Callable[..., list[Tensor]]
Save = Callable[[Any, tuple[Any, ...], list[Tensor]], None]
Differentiate = Callable[[Any, Any], tuple[Tensor | None, ...]]


def wants_gradient(*arguments: Any) -> bool:
    if torch.is_grad_enabled():
        for each in arguments:
            if each is not None and isinstance(each, Tensor) and each.requires_grad:
                return True
    return False


class Operator:
    """`run` launches, and `allocate` makes outputs of the same shapes with no values. Both take the same arguments."""

    def __init__(self, name: str, run: Run, allocate: Run) -> None:
        self.name, self.run = name, run
        self.op = torch.library.custom_op(f"workbench::{name}", run, mutates_args=())
        self.op.register_fake(allocate)
        # With no derivative of its own, the operator is recorded, and taking one raises.
        self.record: Callable[..., Sequence[Tensor]] = self.op

    def define_gradient(self, save: Save, by_kernel: Differentiate, by_formula: Differentiate) -> None:
        """The formula, in PyTorch, is for a backward pass that is itself differentiated or batched."""

        def differentiate(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
            is_watched = torch.is_grad_enabled() or is_transformed() or any(map(is_batched, grads))
            return (by_formula if is_watched else by_kernel)(ctx, grads)

        def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
            output = self.run(*inputs)
            save(ctx, inputs, output)
            return tuple(output)

        def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
            return differentiate(ctx, grads)

        self.op.register_autograd(differentiate, setup_context=save)
        # The same two functions without the dispatcher, for eager training.
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(self.name.title().replace("_", ""), (torch.autograd.Function,), methods)
        self.function, self.record = function, function.apply

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        if not is_direct(arguments):
            return self.op(*arguments)  # type: ignore[no-any-return]
        return self.record(*arguments) if wants_gradient(*arguments) else self.run(*arguments)
