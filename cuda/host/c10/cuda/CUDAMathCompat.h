// torch's names for the device's functions on float and double.
#pragma once

#include <cuda_runtime.h>

namespace c10::cuda::compat {
using ::max, ::min, ::normcdf, ::rsqrt, ::sincos;
using std::abs, std::ceil, std::copysign, std::exp, std::floor, std::log, std::log1p, std::pow, std::sqrt,
    std::tan, std::tanh;
}  // namespace c10::cuda::compat
