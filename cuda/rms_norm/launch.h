// What RMSNorm's binding hands to its kernels.
#pragma once

#include "../common/launch.h"

namespace workbench {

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

// The outputs start on a 16-byte boundary. y may be x, and summed may be the residual, because the thread
// that writes an element is the only one to read it. No other overlap is allowed.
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

void rmsnorm_fused(const Forward& args, const Device& device, Scratch& scratch);
void rmsnorm_two_stage(const Forward& args, const Device& device, Scratch& scratch);
void rmsnorm_backward(const Backward& args, bool two_stage, const Device& device, Scratch& scratch);

}  // namespace workbench
