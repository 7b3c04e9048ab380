"""Every wrong kernel, with the check that must catch it. benchmarks/wrong_kernels.py tabulates the same set."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.helpers import DEVICE, ON_GPU
from tests.kernels import faulty_row_ops, faulty_torch
from workbench.kernels.kernel import Kernel
from workbench.kernels.loader import load_kernel
from workbench.kernels.registry import Entry
from workbench.ops import SHORT_LABELS, find_op
from workbench.ops.outline import fixture_shape
from workbench.ops.tensors import DTYPES
from workbench.validation.trials import make_trials
from workbench.validation.validator import validate

HERE = Path(__file__).parent
_TORCH = {
    "forward": faulty_torch.forward_faults,
    "backward": faulty_torch.backward_faults,
    "add": faulty_torch.add_faults,
    **{label: functools.partial(faulty_row_ops.faults, label) for label in faulty_row_ops.FAULTS},
}


@dataclass(frozen=True)
class Wrong:
    language: str
    name: str
    checks: str  # any of these
    op: str = "forward"
    dtype: str = "fp32"
    tall: bool = ON_GPU  # the case with many rows, and with the unusual values

    def __str__(self):
        return f"{self.language}-{self.name}" + ("" if self.op in SHORT_LABELS else f"-{self.op}")

    def judge(self):
        return judge(self.load(), self.op, dtype=self.dtype, tall=self.tall)

    def load(self):
        if self.language == "PyTorch":
            return Kernel({find_op(self.op).entry_point: _TORCH[self.op]()[self.name]}, is_users=True)
        if self.language == "Triton":
            return load_kernel(
                Entry("", "file", path=str(HERE / "faulty_triton.py"), key=self.name), find_op(self.op), ON_GPU
            )
        kernel = load_kernel(Entry("", "file", path=str(HERE / "faulty.cu")), find_op(self.op), ON_GPU)

        def with_its_fault(function, *arguments):
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("FAULT", self.name)
                return function(*arguments)

        return replace(kernel, specialize=lambda inputs: functools.partial(with_its_fault, kernel.specialize(inputs)))


def _all(language, checks, names, op="forward", **case):
    return [Wrong(language, name, checks, op, **case) for name in names.split()]


WRONG = [
    *_all("CUDA", "values", "no_eps width_minus_one half_accumulator last_columns_not_summed powers_of_two_only"),
    *_all("CUDA", "poison", "last_row_unwritten reads_past_the_row"),
    *_all("CUDA", "guard", "writes_past_the_output writes_before_the_output"),
    *_all("CUDA", "input", "changes_its_input"),
    *_all("CUDA", "values poison", "missing_barrier"),
    *_all("CUDA", "values poison state", "shared_memory_not_cleared"),
    *_all("CUDA", "stream", "own_stream"),
    *_all("Triton", "values", "eps_outside_the_root divides_by_the_block padding_counted scale_rounded_to_16_bits"),
    *_all("Triton", "guard", "store_mask_off_by_one"),
    *_all(
        "PyTorch", "values", "variance_for_mean_square weight_ignored sign_of_the_weight_lost one_scale_for_all_rows"
    ),
    *_all("PyTorch", "values", "computed_in_fp16 nan_hidden cached_by_address right_for_ten_calls"),
    *_all("PyTorch", "state", "cached_by_all_content reuses_its_output"),
    *_all("PyTorch", "state", "eps_hard_coded cached_by_x", tall=False),  # or an unusual value finds them first
    *_all("PyTorch", "state", "scratch_zeroed_by_multiplying"),
    *_all("PyTorch", "output", "wrong_dtype"),
    *_all("PyTorch", "poison", "returns_empty"),
    *_all("PyTorch", "input", "works_in_place clears_the_weight"),
    *_all("PyTorch", "values", "rstd_taken_for_constant weight_missing_from_the_mean no_eps_in_backward", "backward"),
    *_all("PyTorch", "values", "dw_of_the_unnormalised_x last_row_missing_from_dw dw_summed_in_bf16", "backward"),
    *_all("PyTorch", "input", "overwrites_dy", "backward"),
    *_all("PyTorch", "output", "no_dw", "backward"),
    *_all("PyTorch", "values", "normalises_x_alone results_swapped", "add"),
    *_all("PyTorch", "input", "adds_in_place", "add"),
    *_all("PyTorch", "bias", "truncated last_column_truncated last_row_truncated rounded_up", dtype="bf16", tall=True),
    *_all("PyTorch", "bias", "scale_in_its_dtype column_factor_rounded", dtype="bf16", tall=True),
    *_all("PyTorch", "state", "pool_of_40_results"),
    *_all("PyTorch", "values", "eps_clamped weight_clamped infinity_saturated", tall=True),
    *_all("PyTorch", "output", "one_row_squeezed", tall=True),
    *_all("PyTorch", "values", "wrong_result", "backward"),
    *_all("PyTorch", "values", "dy_taken_for_contiguous dy_clamped", "backward", tall=True),
    *_all("PyTorch", "poison", "divides_by_the_weight", "backward", tall=True),
    *_all("PyTorch", "values", "sum_saturated skipped_where_the_residual_is_zero", "add", tall=True),
    *(
        Wrong("PyTorch", name, "input" if "overwrites" in name else "values poison state", label)
        for label, names in faulty_row_ops.FAULTS.items()
        for name in names
    ),
]


@functools.cache
def trials(op, width, dtype, tall):
    return make_trials(find_op(op), find_op(op).fixtures(fixture_shape(width, tall), DTYPES[dtype], DEVICE, 0))


def judge(kernel, op="forward", width=769, dtype="fp32", tall=ON_GPU):
    return validate(kernel, find_op(op), trials(op, width, dtype, tall))
