"""Works out, on the CPU and in FP64, what an op must return."""

from dataclasses import dataclass, replace

import torch
import xxhash
from torch import Tensor

from workbench.ops.op import Expected, Inputs, Op

_CHUNK_ELEMENTS = 1 << 20  # keeps host memory flat, and the temporaries in cache


@dataclass(frozen=True)
class Trial:
    """Inputs, and the answer to them. Made once for all kernels, and kept on the inputs' device."""

    name: str
    inputs: Inputs
    expected: dict[str, Expected]
    checksum: str
    check: str = "values"  # what a wrong answer to it shows


def make_trial(op: Op, name: str, inputs: Inputs, weight_offset: float = 0.0, check: str = "values") -> Trial:
    """The reference starts from the inputs as they are on the device, already rounded to their dtype."""
    device, dtype, width = inputs.x.device, inputs.x.dtype, len(inputs.weight)
    matrices = inputs.map_rows(lambda tensor: tensor.reshape(-1, width))
    digest = xxhash.xxh3_128(repr(inputs.eps).encode())

    def fetch(tensor: Tensor) -> Tensor:
        on_host = tensor.cpu().contiguous()
        digest.update(on_host.view(-1).view(torch.uint8).numpy().data)
        return on_host.double()

    weight = fetch(inputs.weight) + weight_offset
    rows, step = len(matrices.x), max(1, _CHUNK_ELEMENTS // width)
    exact: dict[str, Tensor] = {}
    for first in range(0, rows, step):
        chunk = {key: fetch(tensor[first : first + step]) for key, tensor in matrices.rows.items()}
        for key, value in op.reference(replace(inputs, rows=chunk, weight=weight), dtype).items():
            if value.dim() == 1:
                exact[key] = exact[key] + value if first else value
                continue
            if not first:
                exact[key] = torch.empty(rows, width, dtype=torch.float64, device=device)
            exact[key][first : first + step] = value
    expected = op.expect({key: value.to(device) for key, value in exact.items()}, weight.to(device), dtype)
    return Trial(name, inputs, expected, digest.hexdigest(), check)
