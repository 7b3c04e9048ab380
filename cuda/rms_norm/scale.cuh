// The scale of a row, which forward and backward compute alike.
#pragma once

#include "../common/row.cuh"
#include "launch.h"

namespace workbench {

// 1 / sqrt(mean(x^2) + eps)
__device__ __forceinline__ float inverse_rms(float sum_of_squares, float inverse_width, float eps) {
  return rsqrtf(fmaf(sum_of_squares, inverse_width, eps));
}

}  // namespace workbench
