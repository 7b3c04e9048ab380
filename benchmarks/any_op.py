"""The derived tolerance and fixtures on the tests' honest and faulty kernels, with `allclose` beside them."""

import argparse
from collections import Counter
from typing import Any

import torch

from benchmarks.page import machine_suffix, publish
from tests.zoo import SPECIES
from workbench.ops.tensors import as_tuple
from workbench.reporting.text import table
from workbench.validation.verdict import Status

ALLCLOSE = {"fp32": 1e-4, "bf16": 1e-2}  # as atol and as rtol


def allclose_passes(species: Any, function: Any, dtype: str) -> bool:
    """The usual test: one call on the op's own inputs, against the reference in their dtype."""
    inputs, untimed = species.given(dtype), list[Any]()
    wanted = species.op.call_reference(inputs).values()
    outputs = [*as_tuple(species.op.bind(function, inputs, untimed)()), *untimed]
    return all(
        got.shape == want.shape and torch.allclose(got.double(), want.double(), ALLCLOSE[dtype], ALLCLOSE[dtype])
        for got, want in zip(outputs, wanted, strict=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=list(SPECIES))
    chosen, rows, tally = [SPECIES[name] for name in parser.parse_args().ops], [], Counter[tuple[str, str, str]]()
    torch.set_num_threads(1)
    for species in chosen:
        cells: dict[tuple[str, str], dict[str, list[str]]] = {}
        for dtype in ALLCLOSE:
            trials = species.trials(dtype)
            for kind, kernels in (("honest", species.honest), ("faulty", species.faults(dtype))):
                for name, function in kernels.items():
                    verdict = species.judge(function, trials)
                    ours, usual = verdict.status == Status.PASS, allclose_passes(species, function, dtype)
                    for judge, passed in (("all", False), ("ours", ours), ("allclose", usual)):
                        tally[kind, dtype, judge] += not passed
                    caught_on = verdict.failures[0].fixture if verdict.failures else verdict.status
                    cells.setdefault((kind, name), {})[dtype] = [caught_on, "pass" if usual else "fails"]
                    if ours != (kind == "honest"):
                        print(f"{species.name}, {name}, {dtype}: {verdict.failures[:1] or 'missed'}", flush=True)
        for (kind, name), own in cells.items():
            rows.append([species.name, kind, name, *(cell for dtype in ALLCLOSE for cell in own.get(dtype, ["", ""]))])

    def rejected(kind: str, judge: str) -> list[str]:
        return [f"{tally[kind, dtype, judge]} of {tally[kind, dtype, 'all']}" for dtype in ALLCLOSE]

    publish(
        "any_op",
        "Honest and faulty kernels of any op",
        f"{len(chosen)} ops, each given as a reference and a maker of inputs alone. The kernels are in PyTorch, "
        "and model-labelled as honest or faulty. `allclose` has 1e-4 as atol and rtol in fp32, and 1e-2 in bf16. "
        "A fault that is smaller than 16-bit rounding enters in fp32 alone, and a scale rounded to 16 bits, where the "
        "reference keeps it in fp32, in bf16 alone.",
        table(
            ["", *(f"{kind} in {dtype}" for kind in ("honest accused", "faulty caught") for dtype in ALLCLOSE)],
            [
                [label, *rejected("honest", judge), *rejected("faulty", judge)]
                for label, judge in (("the workbench", "ours"), ("allclose", "allclose"))
            ],
        ),
        "For a kernel that the workbench rejects, the table gives the first fixture that it fails.",
        table(["op", "kind", "kernel", "fp32", "allclose", "bf16", "allclose"], rows),
        suffix=machine_suffix(),
    )


if __name__ == "__main__":
    main()
