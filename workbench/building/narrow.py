"""The part of cuda/narrow/ that depends on the source: just those of torch's operators that it names.

torch/extension.h declares thousands of them, and nvcc reads it three times. What is generated here is torch's own
text with parts left out. If a file needs more, it fails to compile or to load, and is built with the real headers.
"""

import re
from pathlib import Path

import torch

ATEN = Path(torch.__file__).parent / "include" / "ATen"

_NEEDS_AUTOGRAD = re.compile(r"requires_grad\s*\(\s*(?!false|\))")  # at::empty compiles with it, and then throws
_METHOD = re.compile(r"^// aten::.*\ninline .*? Tensor::(\w+)\(.*\{\n(?:.*\n)*?\}\n", re.MULTILINE)
_UNUSED_BY_AN_OPERATOR = re.compile(r"#include <ATen/(Context|DeviceGuard|TensorUtils|TracerMode|core/Generator)\.h>")
_OTHER_IN_TORCH = ("tensor",)  # torch::tensor({1.0}) has another dtype than at::tensor({1.0})


def may_serve(code: str) -> bool:
    return not _NEEDS_AUTOGRAD.search(code)


def _operator(function: str) -> str:
    """The name of its header."""
    return re.sub(r"(_symint)?(_outf?)?$", "", function).removesuffix("_")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#pragma GCC system_header\n{text}", "utf-8")


def write_operator(name: str, folder: Path) -> None:
    text = (ATEN / "ops" / f"{name}.h").read_text("utf-8")
    if not re.search(r"at::Generator|ListRef|c10::List", text):
        text = _UNUSED_BY_AN_OPERATOR.sub("", text)
    _write(folder / "ATen" / "ops" / f"{name}.h", text)


def write_tensor(code: str, folder: Path) -> None:
    """The class stays whole. Of its methods' bodies, those that nothing calls are dropped."""
    text = (ATEN / "core" / "TensorBody.h").read_text("utf-8")
    callers = _METHOD.sub("", text) + (ATEN / "TensorOperators.h").read_text("utf-8")
    called = set(re.findall(r"\w+", code)) | set(re.findall(r"(?:\.|->|return )(\w+)\(", callers))
    text = _METHOD.sub(lambda method: method[0] if method[1] in called else "", text)
    calls = set(re.findall(r"at::_ops::(\w+)::", text))
    headers = re.findall(r"#include <ATen/ops/(\w+)_ops\.h>", (ATEN / "MethodOperators.h").read_text("utf-8"))
    needed = [name for name in headers if any(call.strip("_").startswith(name.strip("_")) for call in calls)]
    includes = "#include <ATen/core/ATen_fwd.h>\n" + "".join(f"#include <ATen/ops/{name}_ops.h>\n" for name in needed)
    _write(folder / "ATen" / "core" / "TensorBody.h", text.replace("#include <ATen/MethodOperators.h>", includes))


def generate(code: str, folder: Path) -> None:
    words = set(re.findall(r"\w+", code))
    opens_namespace = re.search(r"using\s+namespace\s+(at|torch)\b", code)
    functions = words if opens_namespace else set(re.findall(r"\b(?:at|torch)\s*::\s*(\w+)", code))
    functions |= set(re.findall(r"ATen/ops/(\w+)\.h", code))
    named = {_operator(function) for function in (*functions, "empty_like") if function not in _OTHER_IN_TORCH}
    operators = sorted(name for name in named if (ATEN / "ops" / f"{name}.h").exists())
    for name in operators:
        write_operator(name, folder)
    includes = "".join(f"#include <ATen/ops/{name}.h>\n" for name in operators)
    _write(folder / "workbench" / "named_operators.h", includes)
    needs_libraries = any(
        re.search(r"(?i)cu(blas|sparse|solver|dnn)|Cuda\w+Handle|globalContext", word) for word in words
    )
    _write(folder / "workbench" / "named_libraries.h", "#define WORKBENCH_NAMES_A_LIBRARY\n" * needs_libraries)
