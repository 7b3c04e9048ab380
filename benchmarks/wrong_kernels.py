"""The tests' wrong kernels: what catches each, and whether the usual allclose would have."""

from typing import Any

import torch

from benchmarks.page import machine_suffix, publish
from tests.kernels import faulty_row_ops, faulty_torch
from tests.kernels.catalogue import WRONG
from workbench.kernels.kernel import Misbehaviour
from workbench.ops import find_op
from workbench.ops.shape import Shape
from workbench.ops.tensors import DTYPES, as_tuple, default_device
from workbench.reporting.text import table

_RIGHT = {
    "rms_norm": faulty_torch.right,
    "add_rms_norm": lambda x, r, w, eps: (faulty_torch.right(x + r, w, eps), x + r),
    **{name: make() for name, make in faulty_row_ops.MAKERS.items()},
}


def allclose_catches(wrong: Any) -> bool:
    """The usual test: one call on normal inputs of a model's width, against a result computed beforehand."""
    op, device, dtype = find_op(wrong.op), default_device(), DTYPES[wrong.dtype]
    torch.manual_seed(0)
    # The rows lie inside larger tensors, so that a stray access harms nothing.
    inputs = op.draw(Shape((256, 4096)), dtype, device)
    matrices = [name for name, each in inputs.activations().items() if each.dim() == 2]
    rows = {name: torch.randn(258, 4096).to(device, dtype)[1:-1] for name in matrices}
    inputs = inputs.updated(rows | {name: torch.randn(4096).to(device, dtype) for name in inputs.weights})
    expected = [output.cpu() for output in as_tuple(op.bind(_RIGHT[op.entry_point], inputs)())]
    try:
        outputs = as_tuple(op.bind(wrong.load().function_for(op, inputs), inputs)())
    except (Misbehaviour, RuntimeError):  # the emulator has stopped it, which a plain test would not
        return False
    if device.type == "cuda":
        torch.cuda.synchronize()
    return not all(
        isinstance(got, torch.Tensor) and got.dtype == want.dtype and torch.allclose(got.cpu(), want, 1e-2, 1e-2)
        for got, want in zip(outputs, expected, strict=True)
    )


def main() -> None:
    if torch.cuda.is_available():
        torch.cuda.set_stream(torch.cuda.Stream())
    rows = []
    for wrong in WRONG:
        failures = wrong.judge().failures
        checks = ", ".join(dict.fromkeys(failure.check for failure in failures)) or "NOTHING"
        first = failures[0].fixture if failures else ""
        usual = "caught" if allclose_catches(wrong) else "passed"
        rows.append([wrong.name.replace("_", " "), wrong.language, wrong.op, checks, len(failures), first, usual])
    publish(
        "wrong_kernels",
        "Wrong kernels, and what catches them",
        f"The validator rejects {sum(row[3] != 'NOTHING' for row in rows)} of these {len(rows)} kernels, with the "
        "fixtures of width 769 alone, in fp32 or, for a bias, in bf16. "
        "`allclose(atol=1e-2, rtol=1e-2)` on normal 256x4096 inputs passes "
        f"{sum(row[-1] == 'passed' for row in rows)} of them.",
        table(["fault", "written in", "op", "checks that fail", "fixtures failed", "the first", "allclose"], rows),
        suffix=machine_suffix(),
    )


if __name__ == "__main__":
    main()
