"""Records the operators that one run of a reference calls, so that they can be replayed in another precision.

The run is in the case's own dtype. So the tape knows which dtype each value really has, and whatever the reference
does with `x.dtype` means what its author meant.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from workbench import torch_internals
from workbench.overrides import overridden
from workbench.torch_internals import Observer, Operator, tree_leaves, tree_map_only

# Their inner steps can cancel, which the result alone would not show.
_FUSED = """
    _softmax _safe_softmax _log_softmax logsumexp gelu silu mish softplus elu celu hardswish hardsigmoid glu
    log_sigmoid_forward nll_loss_forward nll_loss2d_forward binary_cross_entropy_with_logits
    native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit _fused_rms_norm
    _native_batch_norm_legit_no_training _batch_norm_with_update _batch_norm_no_update
    _softmax_backward_data _log_softmax_backward_data gelu_backward silu_backward mish_backward softplus_backward
    elu_backward sigmoid_backward tanh_backward glu_backward log_sigmoid_backward nll_loss_backward
    native_layer_norm_backward native_group_norm_backward native_batch_norm_backward batch_norm_backward
    _fused_rms_norm_backward
"""
_DECOMPOSITIONS = torch_internals.decompositions(_FUSED.split())
_EXITS = {Tensor.numpy, Tensor.__array__, Tensor.tolist, Tensor.data_ptr, Tensor.__dlpack__}


@dataclass(eq=False)
class Value:
    """Stands for a tensor."""

    dtype: torch.dtype
    shape: torch.Size
    base: "Value | None" = None  # whose memory it shares
    constant: Tensor | None = None  # for one that is neither an input nor a step's result

    @property
    def memory(self) -> "Value":
        return self.base or self

    @property
    def is_inexact(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex


@dataclass(frozen=True, eq=False)
class Step:
    operator: Operator
    args: tuple[Any, ...]  # with a Value for each tensor
    kwargs: dict[str, Any]
    results: tuple[Value, ...]

    @cached_property
    def name(self) -> str:
        """The same for an operator's variant that works in place."""
        name: str = self.operator.overloadpacket.__name__
        return name if name.endswith("__") else name.removesuffix("_")

    @cached_property
    def named(self) -> dict[str, Any]:
        return torch_internals.named_arguments(self.operator, self.args, self.kwargs)

    @cached_property
    def operands(self) -> list[Value]:
        return _values_in((self.args, self.kwargs))

    @cached_property
    def written(self) -> list[Value]:
        return _values_in([self.named[name] for name in torch_internals.written_arguments(self.operator)])


@dataclass
class Tape:
    inputs: list[Value] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    unseen: str = ""  # why a replay would not be the whole of the reference

    @cached_property
    def producers(self) -> dict[Value, Step]:
        return {result: step for step in self.steps for result in step.results}

    @cached_property
    def last_uses(self) -> dict[Value, Step]:
        return {value: step for step in self.steps for value in (*step.results, *step.operands)}

    def peak_elements(self) -> int:
        """The most that are alive at once."""
        ends = {value.memory: step for step in self.steps for value in (*step.results, *step.operands)}
        alive, peak = set(self.inputs), 0
        for step in self.steps:
            touched = {value.memory for value in (*step.results, *step.operands)}
            alive |= touched
            peak = max(peak, sum(value.shape.numel() for value in alive))
            alive -= {value for value in touched if ends[value] is step and value not in self.inputs + self.outputs}
        return peak


def _values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Value)]


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class _Recorder(Observer):
    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self._known = WeakTensorKeyDictionary()
        self.tape = Tape([self._add(tensor) for tensor in inputs])

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return False  # a compiled reference runs eagerly, where its operators can be seen

    def _add(self, tensor: Tensor, base: Value | None = None) -> Value:
        value = self._known[tensor] = Value(tensor.dtype, tensor.shape, base)
        return value

    def value_of(self, tensor: Tensor) -> Value:
        if tensor not in self._known:
            self._add(tensor).constant = tensor.detach().clone()
        value: Value = self._known[tensor]
        return value

    def observe(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if formula := _DECOMPOSITIONS.get(operator):
            with self:
                if (result := formula(*args, **kwargs)) is not NotImplemented:
                    return result
        recorded_args, recorded_kwargs = tree_map_only(Tensor, self.value_of, (args, kwargs))
        with _libraries(enabled=True):
            result = operator(*args, **kwargs)
        call = Step(operator, recorded_args, recorded_kwargs, ())
        base = call.written[0].memory if call.written else call.operands[0].memory if operator.is_view else None
        results = tuple(self._add(tensor, base) for tensor in tensors_in(result))
        self.tape.unseen = self.tape.unseen or _why_unseen(call, result)
        if results or call.written:
            self.tape.steps.append(Step(operator, recorded_args, recorded_kwargs, results))
        return result


def _why_unseen(step: Step, result: Any) -> str:
    if step.operator.namespace not in ("aten", "prims"):
        return f"it calls {step.operator}"
    if torch.Tag.nondeterministic_seeded in step.operator.tags:
        return "it uses a random generator"
    if step.operator is torch.ops.aten.view.dtype and (step.operands[0].is_inexact or result.is_floating_point()):
        return "it works on the bits of floating-point numbers"
    if isinstance(result, float | complex):
        return "it takes a number out of a tensor"
    return ""


class _ExitWatcher(TorchFunctionMode):
    """Sees values leave PyTorch, as for NumPy or for a kernel of the reference's own."""

    exit = ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _EXITS and args[0].is_floating_point():
            self.exit = f"it calls {func.__name__}() on a tensor"
        return func(*args, **(kwargs or {}))


@contextmanager
def _libraries(enabled: bool) -> Iterator[None]:
    """cuDNN's and oneDNN's own operators have no FP64, or run on one kind of device alone."""
    with ExitStack() as stack:
        for library in (torch.backends.cudnn, torch.backends.mkldnn):
            stack.enter_context(overridden(library, "enabled", enabled))
        yield


def record(run: Callable[[], Iterable[Tensor]], inputs: Sequence[Tensor]) -> Tape:
    recorder, watcher = _Recorder(inputs), _ExitWatcher()
    with _libraries(enabled=False), sdpa_kernel(SDPBackend.MATH), watcher, recorder:
        outputs = list(run())
    recorder.tape.outputs = [recorder.value_of(output) for output in outputs]
    recorder.tape.unseen = recorder.tape.unseen or watcher.exit
    return recorder.tape
