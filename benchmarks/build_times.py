"""The CPU time that a user's CUDA takes to build here, and with PyTorch's own loaders. It needs nvcc, and no GPU."""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ninja
import torch

from benchmarks.page import machine_suffix, publish
from workbench.building.cache import BUILD_WATCHERS
from workbench.building.toolchain import find_nvcc
from workbench.kernels.files import cuda
from workbench.kernels.files.extensions import building_extensions
from workbench.ops import find_op
from workbench.reporting.text import table

SIGNATURE = "torch::Tensor twice(torch::Tensor x)"
KERNEL = f"""
#include <c10/cuda/CUDAStream.h>
__global__ void double_all(const float* x, float* y, int64_t count) {{
  const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (i < count) y[i] = 2 * x[i];
}}
{SIGNATURE} {{
  TORCH_CHECK(x.is_cuda() && x.is_contiguous());
  auto y = torch::empty_like(x);
  double_all<<<(x.numel() + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  return y;
}}
"""
PYBIND = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }'
LIBRARY = 'TORCH_LIBRARY(timed, m) { m.def("twice", &twice); }'


def inline(folder: Path) -> None:
    from torch.utils.cpp_extension import load_inline

    load_inline("timed", f"{SIGNATURE};", KERNEL, functions=["twice"])


def _load_file(folder: Path, binding: str) -> None:
    from torch.utils.cpp_extension import load

    (folder / "timed.cu").write_text(f"#include <torch/extension.h>\n{KERNEL}\n{binding}\n")
    load("timed", [str(folder / "timed.cu")], is_python_module=binding == PYBIND)


def with_pybind(folder: Path) -> None:
    _load_file(folder, PYBIND)


def with_torch_library(folder: Path) -> None:
    _load_file(folder, LIBRARY)


def plain(folder: Path) -> None:
    path = Path("examples/simple.cu").resolve()
    cuda.load(path, "", (), find_op("forward"), torch.cuda.is_available())
    if not torch.cuda.is_available():
        cuda.nvcc_builds(path)


FORMS = {
    "load_inline": inline,
    "a .cu file with PYBIND11_MODULE": with_pybind,
    "a .cu file with TORCH_LIBRARY": with_torch_library,
    "a plain .cu file": plain,
}


def _compilers_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(form: Callable[[Path], None], is_ours: bool) -> Counter[str]:
    """In a new process, with an empty cache."""
    seconds = Counter[str]()

    @contextmanager
    def timing(name: str) -> Iterator[None]:
        start, others = _compilers_seconds(), seconds.total()
        yield
        part = name if name == "precompiled" else "emulated" if name.endswith("_emulated") else "gpu"
        seconds[part] += _compilers_seconds() - start - (seconds.total() - others)  # type: ignore[assignment]

    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"WORKBENCH_CACHE": f"{folder}/ours", "TORCH_EXTENSIONS_DIR": f"{folder}/torch"}
        BUILD_WATCHERS.append(timing)
        with building_extensions((), torch.cuda.is_available()) if is_ours else timing("torch"):
            form(Path(folder))
    return seconds


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if (nvcc := find_nvcc()) is None:
        sys.exit("this benchmark needs nvcc")
    os.environ |= {"CUDA_HOME": str(nvcc.home), "PATH": f"{ninja.BIN_DIR}{os.pathsep}{os.environ['PATH']}"}
    if not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = "9.0"
    rows = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for label, form in FORMS.items():
            ours = pool.apply(measure, (form, True))
            theirs = 0 if form is plain else pool.apply(measure, (form, False))["gpu"]
            cells = [f"{value:.1f}" if value else "" for value in (theirs, ours["gpu"])]
            cells += [f"{ours['gpu'] / theirs:.2f}" if theirs else ""]
            rows.append([label, *cells, *(f"{ours[x]:.1f}" if ours[x] else "" for x in ("emulated", "precompiled"))])
            print(*rows[-1], sep="  ", file=sys.stderr)
    publish(
        "build_times",
        "What it costs to build a user's CUDA",
        "CPU seconds of the compilers and the linker, for one small kernel and an empty cache. The last column is paid "
        "once, for all extensions.",
        table(["form", "PyTorch's loader", "here", "ratio", "here, emulated", "its precompiled header"], rows),
        suffix=machine_suffix(),
    )


if __name__ == "__main__":
    main()
