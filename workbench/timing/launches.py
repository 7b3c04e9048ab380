"""Which device kernels a call launches."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from workbench.ops.description import Call
from workbench.torch_internals import demangle


def _names_in(graph: Any) -> Iterator[str]:
    from cuda.bindings import driver

    kinds = driver.CUgraphNodeType
    for node in driver.cuGraphGetNodes(graph, driver.cuGraphGetNodes(graph)[2])[1]:
        kind = driver.cuGraphNodeGetType(node)[1]
        if kind == kinds.CU_GRAPH_NODE_TYPE_KERNEL:
            launch = driver.cuGraphKernelNodeGetParams(node)[1]
            name = driver.cuFuncGetName(launch.func) if int(launch.func) else driver.cuKernelGetName(launch.kern)
            yield demangle(name[1].decode())
        elif kind in (kinds.CU_GRAPH_NODE_TYPE_MEMCPY, kinds.CU_GRAPH_NODE_TYPE_MEMSET):
            yield kind.name.rpartition("_")[2].lower()


def _captured_names(call: Call) -> list[str]:
    """Read from a graph that never runs, or none if the call cannot be captured.

    This asks the driver, since a capture that fails in PyTorch's own class leaves its state broken.
    """
    from cuda.bindings import driver

    stream, returned = torch.cuda.current_stream().cuda_stream, False
    driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    with suppress(Exception):
        call()
        returned = True
    error, graph = driver.cuStreamEndCapture(stream)
    if error != driver.CUresult.CUDA_SUCCESS:
        with suppress(RuntimeError):
            torch.zeros(1, device="cuda")  # takes any error that the runtime still holds
        return []
    try:
        return list(_names_in(graph)) if returned else []
    finally:
        driver.cuGraphDestroy(graph)


def _profiled_names(call: Call) -> list[str]:
    """The last resort: the profiler takes seconds to start, and doubles the cost of later launches unless torn down."""
    from torch.profiler import ProfilerActivity, profile

    os.environ["TEARDOWN_CUPTI"] = "1"
    with warnings.catch_warnings(action="ignore"), profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize()
    return [event.name for event in profiler.events() if event.device_type.name == "CUDA"]


def short_name(signature: str) -> str:
    return signature.replace("(anonymous namespace)::", "").removeprefix("void ").partition("(")[0][:160].strip()


def device_kernels(call: Call, keeps_to_its_stream: bool = True) -> tuple[str, ...]:
    """Their names, each once. Must run on a side stream. A capture does not see what goes to the default one."""
    torch.cuda.synchronize()
    names = (keeps_to_its_stream and _captured_names(call)) or _profiled_names(call)
    return tuple(dict.fromkeys(map(short_name, names)))
