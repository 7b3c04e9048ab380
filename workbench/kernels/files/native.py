"""Builds and loads a user's CUDA or C++ sources, for a GPU or for the emulator, and says whose fault a failure is."""

import ctypes
import functools
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from workbench.building.cache import Recipe, build_library, installed_architectures
from workbench.building.projects import HALF_OPERATORS, Project, gpu_recipe
from workbench.emulating import cuda as emulator
from workbench.emulating.recipes import project_recipe
from workbench.errors import BuildFailure, EnvironmentFailure
from workbench.importing import import_extension
from workbench.kernels.kernel import Misbehaviour
from workbench.torch_internals import demangle

T = TypeVar("T")

_BEYOND_THE_EMULATOR = {
    "tensor cores (wmma)": r"\bwmma\b|\bmma\.h|\bnvcuda\b",
    "cuBLAS": r"(?i)\bcublas|CUDABlas",
    "cuDNN": r"(?i)\bcudnn",
    "cuRAND": r"\bcurand",
    "cuFFT, cuSPARSE or cuSOLVER": r"\bcu(fft|sparse|solver)",
    "CUTLASS": r"\b(cutlass|cute)(/|::)",
    "Thrust": r"\bthrust(/|::)",
    "CUB's device-wide algorithms": r"\bcub/device/|\bDevice(Reduce|Scan|Select|Histogram|\w*Sort|Segmented\w+)\b",
    "thread block clusters": r"\bthis_cluster\b|\bcluster_group\b",
    "cuda::barrier and cuda::pipeline": r"\bcuda(/|::)(barrier|pipeline|ptx|memcpy_async)\b|cuda_awbarrier",
    "textures": r"\btex[123]D|TextureObject",
    "the driver's API": r"\bcu(TensorMap|Launch|Module|Ctx|Mem)\w+",
}
# Of these the emulator has much, and not all.
_PARTLY_EMULATED = re.compile(
    r"\b(cub|cooperative_groups|cg|cuda)(::|/|\W has not)|\b(cuda[A-Z]|__[a-z])\w+. was not declared"
)
_ABOUT_HALF_TYPES = re.compile(r"\b(__half2?|half2?|(__)?nv_bfloat162?)\b")
_WITH_HALF_OPERATORS = tuple(f"-U{name}" for name in HALF_OPERATORS)
_UNDEFINED = re.compile(r"undefined (?:reference to .|symbol: )([\w:]+)")


@dataclass(frozen=True)
class Library:
    path: Path
    handle: ctypes.CDLL
    module: ModuleType | None  # what PYBIND11_MODULE made
    operators: tuple[str, ...]  # what TORCH_LIBRARY defined, as "namespace::name"
    suffix: str  # after those namespaces, if their own names were taken
    nvcc_flags: tuple[str, ...] = ()  # with any that it turned out to need


def first_that_serves(project: Project, attempt: Callable[[Project, bool], T]) -> T:
    """`attempt` is told whether to use the narrow stand-ins for torch's headers."""
    for is_narrow in project.attempts():
        try:
            return attempt(project, is_narrow)
        except BuildFailure as error:
            failure, first_error = error, " ".join(str(error).splitlines()[:2])
        # torch switches the operators of CUDA's 16-bit types off, and many a setup.py switches them on again.
        may_need_them = _ABOUT_HALF_TYPES.search(first_error) and _WITH_HALF_OPERATORS[0] not in project.nvcc_flags
        if project.uses_torch and may_need_them:
            if project.has_all_flags:
                failure = BuildFailure(f"{failure}\nIt may need these flags for nvcc: {' '.join(_WITH_HALF_OPERATORS)}")
                continue
            with suppress(BuildFailure):
                return attempt(replace(project, nvcc_flags=(*project.nvcc_flags, *_WITH_HALF_OPERATORS)), is_narrow)
    raise failure


def build_and_open(project: Project, recipe: Recipe) -> Library:
    return replace(open_library(build_library(recipe)), nvcc_flags=project.nvcc_flags)


def _register(handle: ctypes.CDLL, path: Path) -> tuple[tuple[str, ...], str]:
    """cuda/files/torch/library.h has the other side."""
    if not hasattr(handle, "workbench_register"):
        return (), ""
    handle.workbench_register.restype = ctypes.c_char_p
    for suffix in ("", f"_{path.parent.name}"):
        answer = handle.workbench_register(suffix.encode()).decode(errors="replace")
        if not answer.startswith("!"):
            return tuple(dict.fromkeys(answer.split())), suffix
    raise BuildFailure(f"its operators cannot be registered: {answer[1:].strip()[:600]}")


def _import(path: Path) -> ModuleType | None:
    """Under whichever name the source has given it."""
    found = re.search(rb"\0PyInit_(\w+)\0", path.read_bytes())
    return import_extension(found[1].decode(), str(path)) if found else None


@functools.cache
def open_library(path: Path) -> Library:
    try:
        handle = ctypes.CDLL(str(path))
    except OSError as error:
        missing = _UNDEFINED.search(str(error))
        raise BuildFailure(f"undefined reference to `{demangle(missing[1])}'" if missing else str(error)) from None
    operators, suffix = _register(handle, path)
    return Library(path, handle, _import(path), operators, suffix)


def _empty_source(folder: Path) -> list[Path]:
    (folder / "empty.cu").touch()
    return [folder / "empty.cu"]


def nvcc_builds(project: Project) -> bool:
    """False if no nvcc here can build even an empty file. If it rejects this one alone, that is raised."""
    try:
        first_that_serves(project, lambda each, is_narrow: build_library(gpu_recipe(each, ("90",), is_narrow)))
    except EnvironmentFailure:
        return False
    except BuildFailure:
        try:
            build_library(Recipe("empty", [], _empty_source, ("90",)))
        except (BuildFailure, EnvironmentFailure):
            return False
        raise
    return True


def _construct_in(text: str) -> str | None:
    return next((name for name, pattern in _BEYOND_THE_EMULATOR.items() if re.search(pattern, text)), None)


def _needs_a_gpu(reason: str) -> NotImplementedError:
    return NotImplementedError(f"it needs a GPU, as the emulator {reason}")


def _gap_in_the_emulator(failure: BuildFailure) -> str | None:
    """If g++'s first error is about something that the emulator is known to lack."""
    first_error = re.split(r"error:", str(failure), maxsplit=1)[-1].strip().splitlines()
    if construct := _construct_in("\n".join(first_error[:2])):
        return f"does not run {construct}"
    return f"cannot build it: {str(failure).splitlines()[0]}" if _PARTLY_EMULATED.search(first_error[0]) else None


def _load_emulated(project: Project) -> Library:
    """Where g++ fails, the fault is the file's only if nvcc would have failed too."""

    def attempt(each: Project, is_narrow: bool) -> Library:
        try:
            return build_and_open(each, project_recipe(each, is_narrow))
        except BuildFailure as failure:
            if gap := _gap_in_the_emulator(failure):
                raise _needs_a_gpu(gap) from None  # which torch's real headers would not close
            raise

    try:
        library = first_that_serves(project, attempt)
    except NotImplementedError:
        nvcc_builds(project)
        raise
    except BuildFailure as failure:
        first_line, construct = str(failure).partition("\n")[0], _construct_in(project.code)
        if _UNDEFINED.match(first_line) and not project.link_flags:
            raise  # nvcc would build it too, and then it could not be loaded
        if not nvcc_builds(project) and not construct:
            raise
        raise _needs_a_gpu(f"cannot build it{f', which uses {construct}' if construct else ''}: {first_line}") from None
    emulator.attach(library.path)
    return library


def load_project(project: Project, on_gpu: bool) -> Library:
    if project.uses_cuda and not on_gpu:
        return _load_emulated(project)
    architectures = installed_architectures() if project.uses_cuda else ()
    if architectures:
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)  # for a file that calls the driver
    return first_that_serves(
        project, lambda each, is_narrow: build_and_open(each, gpu_recipe(each, architectures, is_narrow))
    )


def raise_emulated_fault() -> None:
    """Ends a call in the emulator."""
    if fault := emulator.finish_call():
        kind, _, detail = fault.partition(": ")  # as cuda/host/ reports them
        if kind == "stream":
            raise Misbehaviour(detail)
        if kind == "unsupported":
            library = _construct_in(detail) if re.fullmatch(r"\w+", detail) else None
            raise _needs_a_gpu(f"does not run {library} ({detail})" if library else f"does not run {detail}")
        raise RuntimeError(f"CUDA error, emulated: {fault}")
