// What LayerNorm's binding hands to its kernels.
#pragma once

#include "../common/launch.h"

namespace workbench::layer_norm {

// What forward leaves of a row for backward.
struct alignas(8) Statistics {
  float mean, rstd;
};

// The weight and the bias have one type, and each is on a 16-byte boundary or null.
struct Forward : RowOperands {
  const void* weight;
  const void* bias;
  Statistics* statistics;  // null if no gradient will be wanted
  float eps;
  bool fp32_weight;
};

// The output is dx.
struct Backward : RowOperands {
  const void* weight;
  const Statistics* statistics;
  void* dw;  // both null if neither is wanted
  void* db;
  bool fp32_weight;
};

void forward(const Forward& args, bool two_stage, const Device& device, Scratch& scratch);
void backward(const Backward& args, bool two_stage, const Device& device, Scratch& scratch);

}  // namespace workbench::layer_norm
