"""A named kernel under torch.func and forward-mode differentiation.

The values are the kernel's. The derivatives are those of the op's formula in PyTorch, and so can be taken to any order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.nn.torch_internals import is_transformed

Formula = Callable[..., Sequence[Tensor]]


def _linearize(formula: Formula, arguments: Sequence[Any]) -> tuple[list[int], Any, Any]:
    """The places of the arguments that have gradients, the results, and the function from theirs to those."""
    places = [i for i, each in enumerate(arguments) if isinstance(each, Tensor) and each.is_floating_point()]

    def of_those(*values: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(places, values, strict=True))
        return tuple(formula(*(given.get(place, each) for place, each in enumerate(arguments))))

    results, pull, *_ = torch.func.vjp(of_those, *(arguments[place] for place in places))
    return places, results, pull


def _or_zeros(given: Sequence[Tensor | None], like: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(torch.zeros_like(other) if each is None else each for each, other in zip(given, like, strict=True))


def pull_back(formula: Formula, arguments: Sequence[Any], grads: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The gradient of each argument, from those of the results."""
    places, results, pull = _linearize(formula, arguments)
    found = dict(zip(places, pull(_or_zeros(grads, results)), strict=True))
    return [found.get(place) for place in range(len(arguments))]


def pull_back_saved(formula: Formula, arguments: Sequence[Any], grads: Sequence[Tensor | None]) -> list[Tensor | None]:
    """As `pull_back`, in an ordinary backward pass. That may have hooks on saved tensors, which torch.func refuses."""
    if is_transformed():
        return pull_back(formula, arguments, grads)
    places = [i for i, each in enumerate(arguments) if isinstance(each, Tensor) and each.requires_grad]
    with torch.enable_grad():
        # Views, or an argument that was computed from another would count in that one's gradient too.
        own = [each.view_as(each) if place in places else each for place, each in enumerate(arguments)]
        results = formula(*own)
    leaves, incoming = [own[place] for place in places], _or_zeros(grads, results)
    found = torch.autograd.grad(results, leaves, incoming, create_graph=torch.is_grad_enabled())
    return [found[places.index(place)] if place in places else None for place in range(len(arguments))]


def _push_forward(formula: Formula, arguments: Sequence[Any], tangents: Sequence[Any]) -> tuple[Tensor, ...]:
    """Forward mode cannot be nested. But pulling back is linear, and its own pull-back is what is wanted."""
    places, results, pull = _linearize(formula, arguments)
    _, push, *_ = torch.func.vjp(pull, tuple(map(torch.zeros_like, results)))
    return tuple(push(_or_zeros([tangents[i] for i in places], [arguments[i] for i in places]))[0])


class Transformed(torch.autograd.Function):
    """Its arguments are a `Route`, and then those of the route."""

    @staticmethod
    def forward(route: Any, *arguments: Any) -> tuple[Tensor, ...]:
        return tuple(route.launch(*arguments))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.route, *arguments, _kernel = inputs
        tensors, ctx.options = arguments[: ctx.route.tensors], arguments[ctx.route.tensors :]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *pull_back(ctx.route.in_pytorch, [*ctx.saved_tensors, *ctx.options], grads), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, ...]:
        return _push_forward(ctx.route.in_pytorch, [*ctx.saved_tensors, *ctx.options], tangents[1:])

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], *inputs: Any) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
        """The batch is one more leading dimension of the rows. If the parameters have it, each gets its own call."""
        route, *arguments = inputs
        pairs = list(zip(arguments, in_dims[1:], strict=True))

        def batch_first(tensor: Tensor | None, dim: int | None) -> Tensor | None:
            if tensor is None:
                return None
            return tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)

        if all(dim is None for _, dim in pairs[route.rows :]):
            results = tuple(route(*(batch_first(*pair) for pair in pairs[: route.rows]), *arguments[route.rows :]))
        else:
            calls = (
                [each if dim is None else each.select(dim, i) for each, dim in pairs] for i in range(info.batch_size)
            )
            results = tuple(map(torch.stack, zip(*(route(*call) for call in calls), strict=True)))
        return results, (0,) * len(results)
