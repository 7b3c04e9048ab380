"""`doctor`: what is installed, which kernels can run, and how to get the rest. It works without torch too."""

import platform
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib import metadata

from workbench import errors
from workbench.building import toolchain

_EXTRAS = {
    "the workbench": (
        "pip install .",
        "torch triton numpy scipy matplotlib tabulate rich ninja filelock psutil xxhash cloudpickle",
    ),
    "--peers": ('pip install -e ".[peers]"', "liger-kernel nvidia-cudnn-frontend"),
    "model and --inputs": ('pip install -e ".[models]"', "transformers safetensors accelerate"),
    "--scheduler": ('pip install -e ".[cluster]"', "dask distributed"),
}
_TOOLS = {"--sanitize": "compute-sanitizer", "explain --profile": "ncu"}

Finding = tuple[bool, str, str]  # whether it can be used, what, and the details or the cure


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _packages() -> Iterator[Finding]:
    for purpose, (cure, names) in _EXTRAS.items():
        versions = {name: _version(name) for name in names.split()}
        if missing := [name for name, version in versions.items() if version is None]:
            yield False, purpose, f"{', '.join(missing)} not installed: in the checkout, {cure}"
        else:
            yield True, purpose, ", ".join(f"{name} {version}" for name, version in list(versions.items())[:3])


def _attempt(what: str, check: Callable[[], str]) -> Finding:
    try:
        return True, what, check()
    except errors.EnvironmentFailure as error:
        return False, what, str(error)


def _kernels() -> Iterator[Finding]:
    import torch

    from workbench.building.cache import cache_folder, installed_architectures
    from workbench.emulating.interpreter import interpreted

    on_gpu = torch.cuda.is_available()
    if on_gpu:
        yield True, "times", ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    else:
        cure = "check nvidia-smi" if torch.version.cuda else "this torch has no CUDA (pytorch.org/get-started)"
        yield False, "times", f"PyTorch finds no GPU, so kernels are emulated and get no times: {cure}"

    def nvcc() -> str:
        found = toolchain.require_nvcc(installed_architectures() if on_gpu else (), torch.version.cuda)
        return f"nvcc {found.version} in {found.home}, {toolchain.require_cxx()}"

    def triton() -> str:
        if on_gpu and not (shutil.which("gcc") or shutil.which("clang")):
            raise errors.EnvironmentFailure("Triton builds its launcher with a C compiler: apt install gcc")
        with interpreted():
            return "compiled for the GPU" if on_gpu else "in Triton's interpreter"

    yield _attempt(
        "cuda_fused, cuda_two_stage, .cu files", nvcc if on_gpu else lambda: f"emulated: {toolchain.require_cxx()}"
    )
    yield _attempt("triton_fused, triton_two_stage", triton)
    yield _attempt("explain of CUDA kernels", nvcc)
    yield True, "builds", f"kept in {cache_folder()}; WORKBENCH_CACHE moves them"


def run(options: Namespace) -> int:
    findings = list(_packages())
    is_installed = findings[0][0]
    findings += _kernels() if is_installed else ()
    for purpose, tool in _TOOLS.items():
        path = toolchain.find_tool(tool)
        findings.append((bool(path), purpose, path or f"{tool} was not found; it comes with the CUDA toolkit"))
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for usable, what, details in findings:
        print(f"{'ok' if usable else 'MISSING':8}{what}: {details}")
    return errors.OK if is_installed else errors.ENVIRONMENT_FAILED
