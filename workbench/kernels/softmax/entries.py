"""What the bench asks of softmax's kernels. kernels/rms_norm/entries.py says what each function is for."""

from workbench.explaining.facts import Target
from workbench.kernels import launchers, row_entries
from workbench.kernels.kernel import Function
from workbench.kernels.registry import Entry
from workbench.kernels.softmax import peers, pytorch
from workbench.nn.softmax import softmax
from workbench.ops.description import Op
from workbench.ops.inputs import Inputs

cuda_units, launch_cuda = row_entries.cuda_units, row_entries.launch_cuda


def load(entry: Entry, op: Op, on_gpu: bool) -> Function:
    return row_entries.load_entry(entry, on_gpu, softmax, pytorch.softmax, peers.LOADERS)


def choose(op: Op, inputs: Inputs) -> str:
    return launchers.choose(inputs.x)


def launch_triton(entry: Entry, op: Op, inputs: Inputs, target: Target) -> None:
    backend = row_entries.triton_backend(entry)
    if op is op.forward:
        backend.forward(inputs.x, False)
    else:
        backend.backward(inputs.x, inputs.dy, False)
