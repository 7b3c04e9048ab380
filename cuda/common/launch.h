// What the binding hands to the kernels. Nothing here needs torch, so nvcc never reads torch's headers.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace workbench {

enum class Dtype { fp32, bf16, fp16 };

struct Device {
  int multiprocessors;
  int shared_bytes;   // the most that one block can have
  bool has_clusters;  // sm_90 and later
  cudaStream_t stream;
};

// Where the rows of x lie: up to three leading dimensions, each with a stride in elements. That covers
// sliced rows and per-head views, transposed or not. Every other tensor is contiguous.
struct Layout {
  int64_t inner_stride, middle_stride, outer_stride;
  uint32_t inner_size, middle_size;  // inner_size is 0 where one stride reaches every row
};

// Adding -0 changes no bits, whereas +0 turns a -0 into +0. So a compiler can drop this addition.
constexpr float kNoOffset = -0.0f;

// What forward and backward have in common.
struct Norm {
  const void* x;
  const void* weight;  // on a 16-byte boundary, or null
  int64_t rows;
  int width;
  float eps;
  float weight_offset;  // the factor is weight + weight_offset; a missing weight counts as 0
  Layout layout;
  Dtype dtype;
  bool fp32_weight;
};

struct Forward : Norm {
  const void* residual;  // if not null, summed = x + residual is written, and normalised in place of x
  void* summed;
  void* y;
  bool round_first;  // Llama's order: round to x's dtype before the weight is applied
};

struct Backward : Norm {
  const void* dy;
  const void* dsummed;  // if not null, added to dx
  void* dx;
  void* dw;  // null if the weight is missing or frozen
};

// Lends `count` floats of device memory for the length of one call.
struct Scratch {
  virtual float* floats(int64_t count) = 0;
};

void rmsnorm_fused(const Forward& args, const Device& device);
void rmsnorm_two_stage(const Forward& args, const Device& device, Scratch& scratch);
void rmsnorm_backward(const Backward& args, bool two_stage, const Device& device, Scratch& scratch);

}  // namespace workbench
