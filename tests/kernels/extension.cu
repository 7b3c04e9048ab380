// A right kernel as a PyTorch extension, with what real ones use: AT_DISPATCH, checks, a guard, the current
// stream, the device's properties, accessors, and arithmetic on at::Half. It serves widths up to WIDEST.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

#include <cub/block/block_reduce.cuh>

#ifndef WIDEST
#define WIDEST 4096
#endif
#define CHECK_INPUT(x) TORCH_CHECK(x.is_cuda() && !x.device().is_cpu(), #x " must be a CUDA tensor")

template <typename T>
using Matrix = torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits>;

__device__ float widened(at::Half x) { return __half2float(x); }
template <typename T>
__device__ float widened(T x) {
  return x;
}

template <typename T>
__global__ void normalize(const Matrix<T> x, const T* weight, Matrix<T> y, float* scales, float eps) {
  using Reduce = cub::BlockReduce<float, 64>;
  __shared__ typename Reduce::TempStorage storage;
  for (int row = blockIdx.x; row < x.size(0); row += gridDim.x) {
    float sum = 0.0f;
    for (int i = threadIdx.x; i < x.size(1); i += 64) sum += widened(x[row][i]) * widened(x[row][i]);
    sum = Reduce(storage).Sum(sum);
    if (threadIdx.x == 0) scales[row] = rsqrtf(sum / x.size(1) + eps);
    __syncthreads();
    for (int i = threadIdx.x; i < x.size(1); i += 64) y[row][i] = x[row][i] * scales[row] * weight[i];
  }
}

void rms_norm_into(torch::Tensor y, const torch::Tensor& x, const torch::Tensor& weight, double eps) {
  CHECK_INPUT(x)
  TORCH_CHECK(x.dim() == 2);
  AT_ASSERTM(weight.type().is_cuda() && weight.device().type() == torch::kCUDA, "weight is elsewhere");
  TORCH_CHECK(x.size(1) <= WIDEST, "rows of over ", WIDEST, " are too wide");
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  auto scales = torch::empty({x.size(0)}, torch::dtype(torch::kFloat32).device(torch::kCUDA, x.get_device()));
  const int blocks = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(
      x.scalar_type(), "rms_norm", ([&] {
        normalize<scalar_t><<<blocks, 64, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(),
            weight.contiguous().data_ptr<scalar_t>(),
            y.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), scales.data_ptr<float>(), eps);
      }));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

torch::Tensor rms_norm(torch::Tensor x, torch::Tensor weight, double eps) {
  auto y = torch::empty_like(x);
  rms_norm_into(y, x, weight, eps);
  return y;
}

void in_place(torch::Tensor x, torch::Tensor weight, double eps) { rms_norm_into(x, x.clone(), weight, eps); }

__global__ void idle() {}

void names_no_stream() { idle<<<1, 1>>>(); }

torch::Tensor reports_a_fault(torch::Tensor x, torch::Tensor, double) {
  const cudaError_t status = cudaErrorInvalidValue;
  TORCH_CHECK(status == cudaSuccess, "it went wrong");
  return x;
}

torch::Tensor reads_floats(torch::Tensor x, torch::Tensor, double) {
  return x + (x.data_ptr<float>() == nullptr);
}

std::tuple<int64_t, std::vector<torch::Tensor>> echo(std::vector<int64_t> sizes,
                                                     c10::optional<torch::Tensor> x, int extra) {
  if (sizes.empty()) throw std::runtime_error("no sizes");
  return {sizes.back() + extra, {x.value_or(torch::zeros(sizes))}};
}

PYBIND11_MODULE(a_name_from_setup_py, m) {
  m.def("rms_norm", &rms_norm, "RMSNorm");
  m.def("into", &rms_norm_into, py::arg("out"), py::arg("x"), py::arg("weight"), py::arg("eps"));
  m.def("in_place", &in_place);
  m.def("names_no_stream", &names_no_stream);
  m.def("reports_a_fault", &reports_a_fault);
  m.def("reads_floats", &reads_floats);
  m.def("echo", &echo, py::arg("sizes"), py::arg("x") = py::none(), py::arg("extra") = 1);
  m.def("either", [](int64_t) { return std::string("whole"); }).def("either", [](double) { return true; });
}
