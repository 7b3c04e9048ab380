"""Turns an entry of the registry into a kernel that can be called."""

import functools
import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import workbench
from workbench.kernels import cuda_file, python_file
from workbench.kernels.kernel import Context, Kernel
from workbench.kernels.registry import Entry
from workbench.kernels.rms_norm import peers, pytorch
from workbench.kernels.rms_norm.backends import backend


def _schedule(name: str) -> Context:
    """One of those in cuda/host/scheduler.h."""
    return lambda: patch.dict(os.environ, WORKBENCH_SCHEDULE=name)


def load_kernel(entry: Entry, on_gpu: bool, rounding: str = "once") -> Kernel:
    """Builds or imports it. `rounding` (once, llama or gemma) is the variant that built-in kernels compute."""
    weight_offset, round_first = float(rounding == "gemma"), rounding == "llama"
    if entry.origin == "file":
        path = Path(entry.path).resolve()
        kernel = cuda_file.load(path, on_gpu) if entry.is_cuda else python_file.load(path, entry.key, on_gpu)
    elif entry.origin == "ours":
        backend(entry.name, on_gpu)
        options = {"kernel": entry.name, "weight_offset": weight_offset, "rounding": "llama" if round_first else "once"}
        functions = {name: getattr(workbench, name) for name in ("rms_norm", "add_rms_norm")}
        kernel = Kernel({name: functools.partial(function, **options) for name, function in functions.items()})
    elif entry.origin == "pytorch":
        norm = functools.partial(pytorch.rms_norm, weight_offset=weight_offset, round_first=round_first)
        kernel = Kernel({"rms_norm": norm, "add_rms_norm": peers.add_then(norm)})
    else:
        kernel = peers.load(entry.name, on_gpu, weight_offset, round_first)
    if entry.is_cuda and not on_gpu:
        return replace(kernel, schedules=(nullcontext, _schedule("reversed")), interleaved=_schedule("interleaved"))
    return kernel
