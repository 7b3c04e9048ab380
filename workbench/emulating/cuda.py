"""Makes CUDA sources fit for g++ and cuda/host/. Only three constructs need more than a header."""

import re
import shlex
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from workbench.building.cache import Recipe
from workbench.building.sources import CUDA, emulator_sources, read_source
from workbench.errors import EnvironmentFailure

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)
_DYNAMIC_SHARED = re.compile(r"extern\s+([^;{}]*?)__shared__\s+([^;{}]*?)(\w+)\s*\[\s*\]\s*;")
_ALIGNMENT = re.compile(r"(__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)")
_BOUNDED_KERNEL = re.compile(
    r"^(?![ \t]*#).*?__launch_bounds__\s*(\((?:[^()\n]|\([^()\n]*\))*\))[^;{}#]*\)[\s\\]*\{", re.MULTILINE
)
_TEMPLATE_ARGUMENTS = r"<(?:[^<>;{}]|<(?:[^<>;{}]|<[^<>;{}]*>)*>)*>"
_LAUNCH = re.compile(rf"([\w:#]+\s*(?:{_TEMPLATE_ARGUMENTS})?[\s\\]*)<<<([^;]*?)>>>([\s\\]*)\(")


def _closing_parenthesis(text: str, start: int) -> int:
    depth = 1
    for match in re.compile(r"[()]").finditer(text, start):
        depth += 1 if match[0] == "(" else -1
        if depth == 0:
            return match.end()
    return len(text)


def without_comments(source: str) -> str:
    return _COMMENT_OR_STRING.sub(lambda m: m[1] or " " + "\n" * m[0].count("\n"), source)


def rewrite(source: str) -> str:
    """Handles `kernel<<<...>>>(...)`, `extern __shared__` and `__launch_bounds__`. Every line keeps its number."""
    # A main() left over from testing is dropped, and with it calls that the emulator may lack.
    text = re.sub(r"\bint +main *\(", "static int unused_main(", without_comments(source))
    text = _DYNAMIC_SHARED.sub(
        lambda m: "{0}* const {1} = reinterpret_cast<{0}*>(emulator::dynamic_shared);{2}".format(
            " ".join(_ALIGNMENT.sub("", m[1] + m[2]).split()), m[3], "\n" * m[0].count("\n")
        ),
        text,
    )
    text = _BOUNDED_KERNEL.sub(r"\g<0> emulator::check_launch_bounds\1;", text)
    while launch := _LAUNCH.search(text):
        end = _closing_parenthesis(text, launch.end())
        call = f"{launch[1]}{launch[3]}({text[launch.end() : end]}"
        text = f"{text[: launch.start()]}emulator::Launch({launch[2]}).run([&] {{ {call}; }}){text[end:]}"
    return text


def _mirror(path: Path, folder: Path) -> Path:
    """Where a file's rewritten copy lies. The whole path is kept, so that relative includes still work."""
    return folder / "mirror" / path.relative_to(path.anchor)


def stage(files: Sequence[Path], units: Sequence[Path], folder: Path, emulated: bool) -> list[Path]:
    """Copies `files` into the build folder, and returns a plainly named source for each of `units`.

    ninja and the shell then never see a user's file name, while compiler messages still give it.
    """
    for path in files:
        text = read_source(path)
        name = str(path).replace("\\", "\\\\").replace('"', '\\"')
        copy = _mirror(path, folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(f'#line 1 "{name}"\n{rewrite(text) if emulated else text}\n', "utf-8", "surrogateescape")
    (folder / "beside").symlink_to(_mirror(units[0].parent, folder))
    sources = []
    for index, unit in enumerate(units):
        is_cuda = unit.suffix.lower() == ".cu"
        (folder / "beside" / f"unit-{index}.inc").symlink_to(_mirror(unit, folder))
        sources.append(folder / f"unit-{index}{'.cu' if is_cuda and not emulated else '.cpp'}")
        prelude = "#include <cstdint>\n#include <cuda_runtime.h>\n" if is_cuda else ""
        sources[-1].write_text(f'{prelude}#include "beside/unit-{index}.inc"\n')
    return sources


def emulated_recipe(name: str, files: Sequence[Path], units: Sequence[Path]) -> Recipe:
    triton = find_spec("triton")
    if triton is None or triton.origin is None:
        raise EnvironmentFailure("the emulator takes NVIDIA's headers from Triton's wheel: pip install triton")
    headers = Path(triton.origin).parent / "backends" / "nvidia" / "include"
    return Recipe(
        name,
        [*files, *emulator_sources()],
        lambda folder: stage(files, units, folder, emulated=True),
        cflags=[
            *("-O1", "-w", "-DWORKBENCH_EMULATED", "-fno-strict-aliasing"),
            *(shlex.quote(f"-I{path}") for path in (CUDA / "host", headers, "beside")),
            # g++ then calls cuda/host/hooks.h at a misaligned access, at a bad index, and before each write.
            *("-fsanitize=alignment,bounds,thread", "--param=tsan-instrument-func-entry-exit=0"),
            "-U_FORTIFY_SOURCE",  # which forbids a jump to another stack
            "-fno-gnu-unique",  # or two libraries would share their shared memory
        ],
        ldflags=["-Wl,-Bsymbolic"],
    )
