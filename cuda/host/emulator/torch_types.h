// Comes first in an emulated extension. Only under nvcc do torch's 16-bit types convert to and from CUDA's.
#pragma once

#include <c10/macros/Macros.h>
#include <cuda.h>
#include <cuda_runtime.h>

#include <torch/headeronly/util/bit_cast.h>
#include <torch/headeronly/util/floating_point_utils.h>

#include <ostream>

#define __CUDACC__
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>
#undef __CUDACC__

// torch defines these for nvcc alone.
namespace at {
template <typename T>
struct RestrictPtrTraits {
  using PtrType = T* __restrict__;
};
}  // namespace at
