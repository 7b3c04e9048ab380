"""A function that launches kernels, as a `torch.library` operator and by the cheaper ways that eager calls allow."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.nn.torch_internals import in_forward_mode, needs_dispatcher

Run = Callable[..., list[Tensor]]
Save = Callable[[Any, tuple[Any, ...], list[Tensor]], None]
Differentiate = Callable[[Any, Any], tuple[Tensor | None, ...]]


def wants_gradient(*arguments: Any) -> bool:
    return torch.is_grad_enabled() and any(isinstance(a, Tensor) and a.requires_grad for a in arguments)


class Operator:
    """`run` launches, and `allocate` makes outputs of the same shapes with no values. Both take the same arguments."""

    def __init__(self, name: str, run: Run, allocate: Run) -> None:
        self.name, self.run = name, run
        self.op = torch.library.custom_op(f"workbench::{name}", run, mutates_args=())
        self.op.register_fake(allocate)
        # With no derivative of its own, the operator is recorded, and taking one raises.
        self.record: Callable[..., Sequence[Tensor]] = self.op

    def define_gradient(self, save: Save, differentiate: Differentiate) -> None:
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
        self.record = function.apply

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        # Forward-mode differentiation must reach autograd, to be refused there and not silently dropped.
        if in_forward_mode():
            return self.record(*arguments)
        if needs_dispatcher(*arguments):
            return self.op(*arguments)  # type: ignore[no-any-return]
        return self.record(*arguments) if wants_gradient(*arguments) else self.run(*arguments)
