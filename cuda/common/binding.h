// What every op's binding.cpp needs of torch: the device, memory, and where a tensor's rows lie.
//
// These narrow includes and TORCH_LIBRARY build in a fraction of the time of torch/extension.h and pybind.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>
#ifndef WORKBENCH_EMULATED
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#endif

#include <map>

#include "launch.h"
#include "python.h"

// Opens the function that defines an op's operators. Emulated ones have a namespace of their own.
#ifdef WORKBENCH_EMULATED
#define WORKBENCH_OPERATORS(library) TORCH_LIBRARY_FRAGMENT(workbench_emulated, library)
#else
#define WORKBENCH_OPERATORS(library) TORCH_LIBRARY_FRAGMENT(workbench_cuda, library)
#endif

namespace workbench {

using at::Tensor;
using Optional = std::optional<Tensor>;

// The operator `name`, and another that tells Python how to call the same function directly.
template <auto kFunction>
void define(torch::Library& library, const std::string& name, const char* schema = "") {
  library.def((name + schema).c_str(), kFunction);
  library.def((name + "_method").c_str(), python::method_of<kFunction>);
}

#ifdef WORKBENCH_EMULATED
template <typename Launch>
void on_device(const Tensor&, Launch launch) {
  const int max_cluster = usable_cluster(emulator::controls->listed_cluster);
  launch(with_limits({emulator::kMultiprocessors, emulator::kMaxSharedBytes, max_cluster, /*bandwidth=*/25,
                      emulator::caller_stream}));
  const std::string fault = emulator_finish();
  TORCH_CHECK(fault.empty(), fault);
}
#else
// Of the current device, which has this index.
inline Device ask_driver(int index) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, index));
    return value;
  };
  const int shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const int cluster =
      attribute(cudaDevAttrClusterLaunch) ? workbench_largest_cluster(kMaxClusterSize, shared_bytes) : 1;
  const int multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  // The clock is in kHz, and the bus moves its bits twice in a cycle.
  const int bandwidth =
      2e-6 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  return {multiprocessors, shared_bytes, usable_cluster(cluster), bandwidth / multiprocessors};
}

inline Device describe_device(int index) {
  thread_local std::map<int, Device> known;  // one for each thread, so that a call takes no lock
  auto found = known.find(index);
  if (found == known.end()) found = known.emplace(index, ask_driver(index)).first;
  return found->second;
}

template <typename Launch>
void on_device(const Tensor& x, Launch launch) {
  const c10::cuda::CUDAGuard guard(x.device());
  Device device = describe_device(x.get_device());
  device.stream = c10::cuda::getCurrentCUDAStream();
  launch(with_limits(device));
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

inline const void* address(const Optional& tensor) { return tensor ? tensor->const_data_ptr() : nullptr; }

inline void* add_output(std::vector<Tensor>& outputs, const Tensor& like) {
  return outputs.emplace_back(at::empty(like.sizes(), like.options())).data_ptr();
}

inline float* add_floats(std::vector<Tensor>& outputs, const Tensor& beside, at::IntArrayRef sizes) {
  return outputs.emplace_back(at::empty(sizes, beside.options().dtype(at::kFloat))).data_ptr<float>();
}

inline Layout layout_of(const Tensor& x) {
  if (x.is_contiguous()) return {x.size(-1)};
  if (x.dim() == 2) return {x.stride(0)};
  const int64_t outer_stride = x.dim() == 4 ? x.stride(0) : 0;
  const uint32_t inner_size = x.size(-2), middle_size = x.size(-3);
  return {x.stride(-2), x.stride(-3), outer_stride, inner_size, middle_size};
}

inline Dtype dtype_of(const Tensor& x) {
  if (x.scalar_type() == at::kFloat) return Dtype::fp32;
  return x.scalar_type() == at::kBFloat16 ? Dtype::bf16 : Dtype::fp16;
}

inline Rows rows_of(const Tensor& x) {
  const int width = x.size(-1);
  return {x.const_data_ptr(), x.numel() / width, width, dtype_of(x), layout_of(x)};
}

}  // namespace workbench
