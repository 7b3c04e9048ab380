"""Makes CUDA sources fit for g++ and cuda/host/: the few constructs that need more than a header.

Every line keeps its number.
"""

import re
from collections.abc import Callable, Iterator

from workbench.building.syntax import closing, line_breaks, masked, without_comments

_SPACE = r"[\s\\]*"
_ALIGNMENT = re.compile(
    r"(__align__|alignas|__attribute__|__builtin_align__)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
)
_DYNAMIC_SHARED = re.compile(
    r"\b(?:extern\s+(?P<before>[^;{}]*?)__shared__|__shared__\s+extern)\b"
    r"(?P<type>[^;{}\[]*?)(?P<name>\w+)\s*\[\s*\](?P<inner>(?:\s*\[[^\];]*\])*)[^;{}]*;"
)
_BOUNDED_KERNEL = re.compile(
    r"^(?![ \t]*#).*?__launch_bounds__\s*(\((?:[^()\n]|\([^()\n]*\))*\))[^;{}#]*\)[\s\\]*\{", re.MULTILINE
)
_CONFIGURATION = re.compile(rf"(?<!operator)<< ?<([^;]*?)>> ?>({_SPACE})\(")
_TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)<[^<>;]*>(?=\s*[({:])")
_ASSEMBLY = re.compile(rf"\b(?:asm|__asm__|__asm)\b{_SPACE}(?:volatile|__volatile__)?{_SPACE}\(")
_NVCC_MACRO = re.compile(r"\b(__CUDACC__|__CUDA_ARCH__|__CUDACC_VER_M\w+)")
# Each of these libraries has one stand-in for all its headers.
_HEADERS = {
    r"cub/(cub|config|version|util_\w+|(block|warp|thread)/\w+)\.cuh": "emulator/cub.h",
    r"cooperative_groups/\w+\.h": "cooperative_groups.h",
    r"cuda/std/[\w.]+|cuda/(atomic|cmath|functional|type_traits|utility|version)": "emulator/cuda_std.h",
    r"cuda_pipeline(_primitives)?\.h": "emulator/async_copies.h",
    r"device_(launch_parameters|functions|atomic_functions)\.h|(math|common)_functions\.h|sm_\w+\.h": "cuda_runtime.h",
    r"cuda_profiler_api\.h": "cuda_runtime.h",
}
# How an extension asks where a tensor is, and what it must ask when "the device" is the CPU.
_DEVICE_WORDS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"(?<=[.>])type\(\)\.(?=is_cuda)": "",
    r"(?<=[.>])is_(cuda|cpu)(?=\s*\()": lambda match: "is_cpu" if match[1] == "cuda" else "is_cuda",
    r"([=!]=\s*(?:\w+::)*)(k|DeviceType::)CPU\b": r"\1\2Meta",
    r"\b(k|(?:DeviceType|DispatchKey|Backend)::)CUDA\b": r"\1CPU",
    r"(?<=\.)cuda(?=\s*\(\s*\))": "cpu",
    r"(?<=\.)(get_device|device\(\)\s*\.index)\s*\(\s*\)": "is_cuda()",  # which is 0
    r'\b((?:[dD]evice|to)\s*(?:\w+\s*)?\(\s*)"cuda(?::0)?"': r'\1"cpu"',
    r"(?<=\.)pinned_memory\(true\)": "pinned_memory(false)",
    r"(?<=\.)pin_memory(?=\(\))": "clone",
    r"\btorch::cuda::synchronize\s*\([^()]*\)": "cudaDeviceSynchronize()",
    r"\btorch::cuda::is_available\s*\(\s*\)": "true",
}


def _dynamic_shared(declaration: re.Match[str]) -> str:
    element = _ALIGNMENT.sub("", (declaration["before"] or "") + declaration["type"])
    element = " ".join(word for word in element.split() if word not in ("\\", "__device__"))
    name, inner = declaration["name"], declaration["inner"].replace("\n", " ")
    cast = f"reinterpret_cast<{element} (&)[]{inner}>(emulator::dynamic_shared)"
    return f"static auto& {name} = {cast};{line_breaks(declaration[0])}"


def _without_assembly(text: str) -> str:
    """PTX counts only where it is reached, since headers are full of helpers that a kernel never calls."""
    code = masked(text)
    for statement in reversed([*_ASSEMBLY.finditer(code)]):
        start, end = statement.start(), closing(code, statement.end() - 1) + 1
        if re.match(rf'{_SPACE}""{_SPACE}(?::[\s:]*(?:"memory")?\s*)?\)', text[statement.end() : end]):
            continue  # a barrier for the compiler
        instruction = re.search(r"(?<![.%\\\w])[a-z]\w+(\.[\w:]+)+", text[statement.end() : end])
        construct = f"inline PTX ({instruction[0]})" if instruction else "inline PTX"
        text = f'{text[:start]}emulator::needs_a_gpu("{construct}"){line_breaks(text[start:end])}{text[end:]}'
    return text


def _kernel_start(code: str, end: int) -> int:
    """Reads back over an expression such as `space::kernel<T, (N > 1)>`, `table[i]` or `(*pointer)`."""
    depth = angles = 0
    start = end
    for token in reversed([*re.compile(r"::|->|##|\w+|[^\s\\]").finditer(code, max(0, end - 2000), end)]):
        word, follower = token[0], code[start:end].lstrip()[:1]
        if not depth and not angles:
            is_name = word[0].isalnum() or word[0] == "_"
            follows_a_name = follower.isalnum() or follower == "_"
            if word in ("else", "return", "do") or (follows_a_name and word not in ("::", "->", "##", ".")):
                break
            if not is_name and word not in ("::", "->", "##", ".", ">", "]", ")"):
                break
            if word == ")" and follower in ("(", ":"):  # the end of a condition
                break
        depth += (word in (")", "]")) - (word in ("(", "["))
        angles += 0 if depth else (word == ">") - (word == "<")
        start = token.start()
    return start


def _arguments(text: str) -> Iterator[str]:
    code = _TEMPLATE_ARGUMENTS.sub(lambda match: " " * len(match[0]), masked(text))
    start = depth = 0
    for mark in re.finditer(r"[()\[\]{},]", code):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark[0] == "," and not depth:
            yield text[start : mark.start()]
            start = mark.end()
    yield text[start:]


def _call(kernel: str, listed: str) -> str:
    """The arguments of `Launch::run`: what each thread calls, and then the values, which are computed once."""
    arguments = [*_arguments(listed)] if listed.strip("\\\n \t") else []
    # These have no type until they meet a parameter, so they stay in the call.
    stays = [bool(re.fullmatch(rf"{_SPACE}(0|NULL|\{{.*\}}){_SPACE}", each, re.DOTALL)) for each in arguments]
    if not any(stays) or "..." in listed or "__VA_ARGS__" in listed:
        return f"[&](auto&... given) {{ {kernel}(given...); }}{',' * bool(arguments)}{listed}"
    passed = {f"given{index}": each for index, each in enumerate(arguments) if not stays[index]}
    called = ",".join(each if stays[index] else f"given{index}" for index, each in enumerate(arguments))
    parameters = ", ".join(f"auto& {name}" for name in passed)
    return ",".join([f"[&]({parameters}) {{ {kernel}({called}); }}", *passed.values()])


def _with_launches(text: str) -> str:
    code = masked(text)
    for launch in reversed([*_CONFIGURATION.finditer(code)]):
        start, end = _kernel_start(code, launch.start()), closing(code, launch.end() - 1)
        call = _call(text[start : launch.start()] + launch[2], text[launch.end() : end])
        text = f"{text[:start]}emulator::Launch({text[launch.start(1) : launch.end(1)]}).run({call}{text[end:]}"
    return text


def rewrite(source: str) -> str:
    # A main() left over from testing is dropped, and with it calls that the emulator may lack.
    text = re.sub(r"\bint +main *\(", "static int unused_main(", without_comments(source))
    for headers, stand_in in _HEADERS.items():
        text = re.sub(rf'(#\s*include\s*)["<](?:{headers})[">]', rf"\1<{stand_in}>", text)
    # NVIDIA's and torch's headers must go on seeing a host compiler.
    text = _NVCC_MACRO.sub(r"EMULATED\1", text)
    text = re.sub(r"(?<!\()\b__noinline__\b", "", text)  # as a macro it would break libstdc++, which has the word too
    text = _DYNAMIC_SHARED.sub(_dynamic_shared, text)
    text = re.sub(r"(__shared__\s+)alignas\b", r"\1__align__", text)
    text = _BOUNDED_KERNEL.sub(r"\g<0> emulator::check_launch_bounds\1;", text)
    return _with_launches(_without_assembly(text))


def with_the_cpu_as_device(text: str) -> str:
    """For an extension whose tensors are on the CPU. cuda/host/without_gpu/ has the headers that go with it."""
    for pattern, replacement in _DEVICE_WORDS.items():
        text = re.sub(pattern, replacement, text)
    return text


def rewrite_extension(source: str) -> str:
    return with_the_cpu_as_device(rewrite(source))
