// The only file that knows torch: it allocates the outputs and launches on the current stream.
// workbench/nn/arguments.py has checked the arguments, and laid them out as launch.h describes.
//
// These narrow includes and TORCH_LIBRARY build in a fraction of the time of torch/extension.h and pybind.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>
#ifndef WORKBENCH_EMULATED
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#endif

#include <cstdlib>

#include "../common/launch.h"

namespace workbench {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

#ifdef WORKBENCH_EMULATED
template <typename Launch>
void on_device(const Tensor&, Launch launch) {
  launch(Device{emulator::kMultiprocessors, emulator::kMaxSharedBytes, false, emulator::caller_stream});
  const std::string fault = emulator_finish();
  TORCH_CHECK(fault.empty(), fault);
}
#else
template <typename Launch>
void on_device(const Tensor& x, Launch launch) {
  const c10::cuda::CUDAGuard guard(x.device());
  const auto attribute = [&](cudaDeviceAttr which) {
    int value;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, x.get_device()));
    return value;
  };
  // The switch lets a new card test the path that older ones take.
  const bool has_clusters =
      attribute(cudaDevAttrClusterLaunch) && std::getenv("WORKBENCH_NO_CLUSTERS") == nullptr;
  launch(Device{attribute(cudaDevAttrMultiProcessorCount), attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
                has_clusters, c10::cuda::getCurrentCUDAStream()});
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
#endif

// Freed on return, which is safe: PyTorch hands the memory only to later work on the same stream.
struct TensorScratch : Scratch {
  explicit TensorScratch(const Tensor& x) : options(x.options().dtype(at::kFloat)) {}
  float* floats(int64_t count) override {
    return lent.emplace_back(at::empty({count}, options)).data_ptr<float>();
  }

  at::TensorOptions options;
  std::vector<Tensor> lent;
};

const void* address(const Optional& tensor) { return tensor ? tensor->const_data_ptr() : nullptr; }

void* add_output(std::vector<Tensor>& outputs, const Tensor& like) {
  return outputs.emplace_back(at::empty(like.sizes(), like.options())).data_ptr();
}

Layout layout_of(const Tensor& x) {
  if (x.is_contiguous()) return {x.size(-1)};
  if (x.dim() == 2) return {x.stride(0)};
  return {x.stride(-2), x.stride(-3), x.dim() == 4 ? x.stride(0) : 0, static_cast<uint32_t>(x.size(-2)),
          static_cast<uint32_t>(x.size(-3))};
}

Norm describe(const Tensor& x, const Optional& weight, double eps, double weight_offset) {
  const auto type = x.scalar_type();
  return {x.const_data_ptr(),
          address(weight),
          x.numel() / x.size(-1),
          static_cast<int>(x.size(-1)),
          static_cast<float>(eps),
          !weight ? 1.0f : (weight_offset == 0 ? kNoOffset : static_cast<float>(weight_offset)),
          layout_of(x),
          type == at::kFloat ? Dtype::fp32 : (type == at::kBFloat16 ? Dtype::bf16 : Dtype::fp16),
          weight && weight->scalar_type() == at::kFloat};
}

// Returns [y], or with a residual [y, summed].
template <bool kTwoStage>
std::vector<Tensor> forward(const Tensor& x, const Optional& residual, const Optional& weight, double eps,
                            double weight_offset, bool round_first) {
  std::vector<Tensor> outputs;
  void* const y = add_output(outputs, x);
  void* const summed = residual ? add_output(outputs, x) : nullptr;
  const Forward args{describe(x, weight, eps, weight_offset), address(residual), summed, y, round_first};
  TensorScratch scratch(x);
  on_device(x, [&](const Device& device) {
    kTwoStage ? rmsnorm_two_stage(args, device, scratch) : rmsnorm_fused(args, device);
  });
  return outputs;
}

// Returns [dx], or [dx, dw].
std::vector<Tensor> backward(const Tensor& x, const Tensor& dy, const Optional& dsummed,
                             const Optional& weight, double eps, double weight_offset, bool needs_dw,
                             bool two_stage) {
  std::vector<Tensor> outputs;
  void* const dx = add_output(outputs, x);
  void* const dw = needs_dw ? add_output(outputs, weight.value()) : nullptr;
  const Backward args{describe(x, weight, eps, weight_offset), dy.const_data_ptr(), address(dsummed), dx, dw};
  TensorScratch scratch(x);
  on_device(x, [&](const Device& device) { rmsnorm_backward(args, two_stage, device, scratch); });
  return outputs;
}

void define_ops(torch::Library& library) {
  library.def("rmsnorm_fused", forward<false>);
  library.def("rmsnorm_two_stage", forward<true>);
  library.def("rmsnorm_backward", backward);
}

}  // namespace

#ifdef WORKBENCH_EMULATED
TORCH_LIBRARY_FRAGMENT(workbench_emulated, library) { define_ops(library); }
#else
TORCH_LIBRARY_FRAGMENT(workbench_cuda, library) { define_ops(library); }
#endif

}  // namespace workbench
