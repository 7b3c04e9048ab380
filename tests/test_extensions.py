import os
import runpy
from dataclasses import replace

import pytest
import torch

from tests.helpers import DEVICE, EXAMPLES, ON_GPU, assert_right, randn, write
from tests.kernels.catalogue import HERE, judge
from workbench.building import narrow
from workbench.building.dependencies import dependencies
from workbench.building.projects import Project
from workbench.building.refusals import with_refusals
from workbench.errors import BuildFailure
from workbench.kernels.conventions import Conventions
from workbench.kernels.files import bindings, cuda
from workbench.kernels.files.extensions import building_extensions, files_read, load_once
from workbench.kernels.files.native import first_that_serves
from workbench.kernels.loader import load_kernel
from workbench.kernels.registry import Entry
from workbench.ops import find_op
from workbench.ops.shape import Shape
from workbench.shipping import ship, unpack

EXTENSION = HERE / "extension.cu"
NORM = find_op("forward")
SIMPLE = (EXAMPLES / "simple.cu").read_text()

INLINE = '''
import torch
from torch.utils.cpp_extension import load_inline

CPP = """
torch::Tensor scaled(const torch::Tensor& x, int64_t threads);
torch::Tensor on_the_cpu(const torch::Tensor& x, int64_t) { return x; }
TORCH_LIBRARY(TORCH_EXTENSION_NAME, m) { m.def("scaled(Tensor x, int threads) -> Tensor"); }
TORCH_LIBRARY_IMPL(inline_test, CUDA, m) { m.impl("scaled", &scaled); }
TORCH_LIBRARY_IMPL(inline_test, CPU, m) { m.impl("scaled", &on_the_cpu); }
"""
CUDA = """
#include <c10/cuda/CUDAStream.h>
__global__ void scale(float* x) { x[threadIdx.x] *= FACTOR * SIGN; }
torch::Tensor scaled(const torch::Tensor& x, int64_t threads) {
  auto y = x.clone();
  scale<<<1, threads, 0, c10::cuda::getCurrentCUDAStream()>>>(y.data_ptr<float>());
  return y;
}
"""
FLAGS = ["-O3 -D SIGN=-1", "--use_fast_math"]

def extension():
    return load_inline("inline_test", CPP, CUDA, functions="scaled", extra_cuda_cflags=FLAGS)
'''


@pytest.fixture(autouse=True)
def without_nvcc(monkeypatch, side_stream):
    """It takes half a minute over each extension, so it builds them only where they can run."""
    if not ON_GPU:
        monkeypatch.setenv("CUDA_HOME", os.devnull)


def kernel(name="", path=EXTENSION, flags=()):
    return cuda.load(path, name, flags, NORM, ON_GPU)


def function(name=""):
    return kernel(name).function("rms_norm")


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_an_extension_passes_as_it_is(dtype):
    assert judge(kernel(), width=130, dtype=dtype).status == "pass"


def test_the_narrow_headers_serve_a_usual_extension():
    kernel()
    assert (load_once(cuda.project_of(EXTENSION, "", (), NORM), ON_GPU).path.parent / "generated").is_dir()


@pytest.mark.parametrize(
    ("name", "width", "dtype", "message"),
    [
        ("", 4097, torch.float32, "rows of over 4096 are too wide"),
        ("", 8, torch.bfloat16, "not implemented for 'BFloat16'"),
        ("reads_floats", 8, torch.float16, "expected scalar type Float but found Half"),
    ],
)
def test_a_refused_shape_or_dtype_is_declined(name, width, dtype, message):
    with pytest.raises(NotImplementedError, match=message):
        function(name)(randn(2, width, dtype=dtype), randn(width, dtype=dtype), 1e-6)


def test_a_check_of_a_status_is_a_fault():
    with pytest.raises(RuntimeError, match="it went wrong") as raised:
        function("reports_a_fault")(randn(2, 8), randn(8), 1e-6)
    assert raised.type is RuntimeError


@pytest.mark.parametrize(
    ("source", "refuses"),
    [
        ('TORCH_CHECK(n % 8 == 0, "CHECK_EQ failed");', True),
        ('switch (n) { default: throw std::runtime_error("only 64 and 128"); }', True),
        ('if (e != cudaSuccess) { log(); } if (wide) AT_ERROR("too wide");', True),
        ('if (e != cudaSuccess) { AT_ERROR("oops"); }', False),
        ('if (e != cudaSuccess) TORCH_CHECK(false, "oops");', False),
        ("throw std::runtime_error(cudaGetErrorString(e));", False),
        ('TORCH_CHECK(!y.isnan().any().item<bool>(), "NaN");', False),
        ('try { throw std::runtime_error("a"); } catch (std::runtime_error&) {}', False),
        ('puts("TORCH_CHECK(a)");', False),
    ],
)
def test_a_refusal_is_told_from_a_fault(source, refuses):
    assert (with_refusals(source) != source) == refuses


def test_the_stand_in_for_pybind_takes_what_pybind_takes():
    module, x = load_once(cuda.project_of(EXTENSION, "", (), NORM), ON_GPU).module, torch.nn.Parameter(randn(2))
    count, (zeros,) = module.echo((2, 3))
    assert count == 4 and zeros.tolist() == [[0] * 3] * 2
    count, (same,) = module.echo([5], extra=-5, x=x)
    assert count == 0 and same is x
    assert (module.either(1), module.either(1.5)) == ("whole", True)
    for arguments, named in [([[1.5]], {}), ([[1], 2], {}), ([[1]], {"extra": 1 << 40}), ([[1]], {"y": 1}), ([], {})]:
        with pytest.raises(TypeError, match="incompatible function arguments"):
            module.echo(*arguments, **named)
    with pytest.raises(NotImplementedError, match="no sizes"):
        module.echo([])


def test_the_adapter_that_is_printed_for_another_signature_works(tmp_path):
    with pytest.raises(BuildFailure, match=r"has into\(out: torch.Tensor, x.*Save this as a .py file") as raised:
        kernel("into")
    adapter = str(raised.value).splitlines()[1:]
    assert len(adapter) == 3
    x, weight = randn(3, 40), randn(40)
    with building_extensions((), ON_GPU, owner=tmp_path):
        y = runpy.run_path(write(tmp_path / "adapter.py", "\n".join(adapter)))["rms_norm"](x, weight, 1e-6)
    assert_right(y, x, weight)
    assert files_read((), tmp_path) == [EXTENSION] and not files_read((), "another file")


def test_an_adapter_returns_each_of_the_ops_results():
    def guess(*names):
        parameters = tuple(bindings.Parameter(name, name != "eps", True) for name in names)
        return bindings._arguments(bindings.Bound(print, "", "", parameters, False), values, 2, "")[1]

    values = dict(find_op("add").example_inputs().values)
    assert guess("out", "x", "residual", "weight", "eps") == ["y", "residual"]
    assert guess("x", "residual", "weight", "out", "summed", "eps") == ["y", "y1"]


def test_a_function_that_returns_nothing_needs_its_results_declared():
    entry = Entry("", "file", path=str(EXTENSION), function="in_place")
    with pytest.raises(BuildFailure, match=r"returns nothing.*--mutates x"):
        load_kernel(entry, NORM, ON_GPU)
    declared = load_kernel(replace(entry, conventions=Conventions(mutates=("x",))), NORM, ON_GPU)
    assert judge(declared, width=40).status == "pass"


def test_a_script_may_try_its_kernel_on_the_default_stream_when_it_is_imported(tmp_path):
    loads = f"import torch.utils.cpp_extension as e\nextension = e.load('extension', [{str(EXTENSION)!r}])\n"
    script = write(tmp_path / "script.py", f"{loads}extension.names_no_stream()\nrms_norm = extension.rms_norm")
    verdict = judge(load_kernel(Entry("", "file", path=str(script)), NORM, ON_GPU), width=40)
    assert (verdict.status, verdict.remarks) == ("pass", ())


def test_a_function_of_a_loaded_extension_can_be_sent_to_a_worker(tmp_path):
    sent = unpack(
        ship({"kernel": load_once(cuda.project_of(EXTENSION, "", (), NORM), ON_GPU).module.echo}, "k", tmp_path)
    )
    assert sent["kernel"]([2])[0] == 3


def test_a_function_that_is_not_there_is_named_with_those_that_are():
    with pytest.raises(BuildFailure, match="has no function absent; it has echo, either, in_place, into"):
        kernel("absent")


@pytest.mark.parametrize(
    ("code", "asked", "bound"),
    [
        ("namespace a::b { at::Tensor go(const at::Tensor& x, float eps) { return x; } }", "", "&a::b::go"),
        ("void check(Tensor x) {}\nstd::vector<Tensor> rms_norm(Tensor x) {}", "", "&rms_norm"),
        ("Tensor rmsnorm_bwd(Tensor x) {}\nTensor rmsnorm_fwd_cuda(Tensor x) {}", "", "&rmsnorm_fwd_cuda"),
        ("void check(Tensor x) {}\nTensor go(Tensor x) {}", "go", "&go"),
        ("Tensor go(Tensor x) {}\nTORCH_LIBRARY_IMPL(mine, CUDA, m) {}", "", "&go"),
    ],
)
def test_a_file_with_no_binding_is_given_one(code, asked, bound):
    assert bound in bindings.missing_binding(code, asked, NORM, EXTENSION)
    assert not bindings.missing_binding(f"{code}\nTORCH_LIBRARY(mine, m) {{}}", asked, NORM, EXTENSION)


def test_load_inline_takes_the_runs_flags_and_a_namespace_that_another_kernel_has(tmp_path, request):
    others = torch.library.Library("inline_test", "DEF")
    request.addfinalizer(others._destroy)  # left to the collector it stays in torch.ops, and breaks torch.compile
    others.define("other(Tensor x) -> Tensor")
    x, flags = torch.ones(4, device=DEVICE), ("-DFACTOR=3",)
    with building_extensions(flags, ON_GPU, owner="this"):
        extension = runpy.run_path(write(tmp_path / "inline.py", INLINE))["extension"]
    with building_extensions(flags, ON_GPU, owner="this"):
        assert extension() is extension()
        assert extension().scaled(x, 2).tolist() == [-3, -3, 1, 1]
    with building_extensions(flags, ON_GPU, owner="this"):
        assert torch.ops.inline_test.scaled(x, 3).tolist() == [-3, -3, -3, 1]
    with building_extensions(flags, ON_GPU, owner="the other"):
        assert hasattr(torch.ops.inline_test, "other") and not hasattr(torch.ops.inline_test, "scaled")
    if not ON_GPU:
        with pytest.raises(RuntimeError, match="a block of 2000 threads"), building_extensions(flags, False, "this"):
            torch.ops.inline_test.scaled(x, 2000)


@pytest.mark.gpu
def test_what_the_narrow_headers_lack_is_built_with_the_real_ones():
    from torch.utils import cpp_extension

    source = "auto made() { return torch::nn::functional::relu(torch::tensor({-1.0, 2.0})); }"
    with building_extensions((), ON_GPU):
        assert cpp_extension.load_inline("wide", source, functions=["made"]).made().tolist() == [0, 2]


def test_only_the_operators_and_methods_that_a_source_names_are_declared(tmp_path):
    narrow.generate("y = torch::zeros_like(x).cumsum(0); at::add_out(y, y, y); torch::tensor({1.0});", tmp_path)
    narrow.write_tensor("x.cumsum(0)", tmp_path)
    assert {path.stem for path in tmp_path.glob("ATen/ops/*")} == {"add", "empty_like", "zeros_like"}
    tensor = (tmp_path / "ATen" / "core" / "TensorBody.h").read_text()
    assert "Tensor::cumsum(" in tensor and "cumsum_ops.h" in tensor and "Tensor::cumprod(" not in tensor
    assert not narrow.may_serve("torch::ones({1}, options.requires_grad(true))")


def test_a_plain_entry_point_declines_by_doing_nothing_and_a_copy_is_not_nothing(tmp_path):
    source = """
    #include <cublas_v2.h>
    #include "beside.h"
    __global__ void idle() {}
    extern "C" void kernel_fp32(const float* x, const float*, float* y, int64_t rows, int64_t width, float eps,
                                cudaStream_t stream) {
      cublasHandle_t handle;
      if (width == 2 && eps > 0) cudaMemcpyAsync(y, x, rows * width * 4, cudaMemcpyDeviceToDevice, stream);
      if (width == IDLE) idle<<<1, THREADS, 0, stream>>>();
      if (width == 4) cublasCreate(&handle), cublasSetStream(handle, stream), cublasScopy(handle, 4, x, 1, y, 1);
    }"""
    write(tmp_path / "it's here" / "beside.h", "#define IDLE 3")
    loaded = kernel(path=write(tmp_path / "k.cu", source), flags=(f"-I{tmp_path}/it's here", "-DTHREADS=(1 + 1)"))

    def call(width, eps=1.0):
        inputs = NORM.named([randn(1, width), randn(width), eps], Shape((1, width)), torch.float32, DEVICE)
        return torch.equal(loaded.function_for(NORM, inputs)(*inputs.values.values()), inputs.values["x"])

    with pytest.raises(NotImplementedError, match="declined"):
        call(1)
    assert call(2)
    call(2, eps=0.0)  # having taken a shape, it cannot decline some values
    call(3)  # a launch that writes nothing is for the validator to judge
    if ON_GPU:
        assert call(4)
    else:
        with pytest.raises(NotImplementedError, match=r"does not run cuBLAS \(cublasCreate"):
            call(4)


@pytest.mark.skipif(ON_GPU, reason="is about the emulator")
@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("#include <mma.h>\nusing namespace nvcuda;", NotImplementedError, "does not run tensor cores"),
        ("#include <thrust/sort.h>", NotImplementedError, "does not run Thrust"),
        ("void absent();\nvoid f() { absent(); }", BuildFailure, "absent"),
    ],
)
def test_what_the_emulator_cannot_build_is_named(tmp_path, source, error, message):
    with pytest.raises(error, match=message):
        kernel(path=write(tmp_path / "k.cu", source))


def test_text_in_utf_16_is_to_be_saved_as_utf_8(tmp_path):
    (tmp_path / "k.cu").write_text(SIMPLE, encoding="utf-16")
    with pytest.raises(BuildFailure, match=r"k.cu .* save it as UTF-8"):
        kernel(path=tmp_path / "k.cu")


def test_dependencies_are_the_users_headers_that_the_compiler_reads(tmp_path, monkeypatch):
    source = """
    #include <cuda_runtime.h>
    #include <by_variable.h>
    #include NAMED
    // #include "commented.h"
    #if __CUDA_ARCH__ >= 900
    #include "../hopper.h"
    #elif 0
    #include "skipped.h"
    #endif
    #include "missing.h"
    """
    read = ["src/k.cu", "variable/by_variable.h", "a b/by_flag.h", "hopper.h"]
    for name in [*read, "src/commented.h", "src/skipped.h", "toolkit/cuda_runtime.h", "toolkit/cuda_runtime_api.h"]:
        write(tmp_path / name, source if name == read[0] else "")
    monkeypatch.setenv("CPATH", f"{tmp_path}/toolkit:{tmp_path}/variable")
    flags = (f"-I{tmp_path}/a b", '-DNAMED="by_flag.h"', "--use_fast_math")
    assert dependencies(tmp_path / read[0], flags) == [tmp_path / name for name in read]


@pytest.mark.parametrize("guard", ["1", "__has_include(<cmath>)"], ids=["listed", "seen_by_the_build_alone"])
def test_an_edit_to_a_header_found_through_cpath_means_a_new_build(tmp_path, monkeypatch, guard):
    monkeypatch.setenv("CPATH", str(tmp_path / "include"))
    source = f'#if {guard}\n#include <answer.h>\n#endif\nextern "C" int answer() {{ return ANSWER; }}'
    path = write(tmp_path / "src" / "k.cpp", source)
    for answer in (1, 2):
        write(tmp_path / "include" / "answer.h", f"#define ANSWER {answer}")
        assert load_once(Project((path,), uses_cuda=False), ON_GPU).handle.answer() == answer


@pytest.mark.gpu
def test_explain_shows_an_extensions_launch_from_its_file_and_from_python(cli):
    adapter = f"import torch.utils.cpp_extension as e\nrms_norm = e.load('extension', [{str(EXTENSION)!r}]).rms_norm"
    files = EXTENSION, write("loads.py", adapter)
    result = cli("explain", *files, "--shape", "300x5000", "--dtype", "fp16", "-D", "WIDEST=8192", "--out", "run")
    assert result.status == 0 and result.out.count("normalize") == 2


def test_only_torchs_real_headers_can_reject_a_file():
    def attempt(_, is_narrow):
        if is_narrow or is_broken:
            raise BuildFailure(f"narrow: {is_narrow}")
        return "built"

    project, is_broken = cuda.project_of(EXTENSION, "", (), NORM), False
    assert first_that_serves(project, attempt) == "built"
    is_broken = True
    with pytest.raises(BuildFailure, match="narrow: False"):
        first_that_serves(project, attempt)
