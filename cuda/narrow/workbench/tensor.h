// What nearly every extension needs of torch: the tensor, its options, AT_DISPATCH_* and the short names of
// dtypes.
#pragma once

#define AT_PER_OPERATOR_HEADERS

#include <ATen/DeviceGuard.h>
#include <ATen/Dispatch.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <torch/csrc/api/include/torch/cuda.h>
#include <torch/csrc/api/include/torch/version.h>

#include <iostream>

namespace torch {

using namespace at;
using std::nullopt;
using std::optional;
using Dtype = at::ScalarType;

constexpr Dtype kUInt8 = at::kByte, kU8 = kUInt8;
constexpr Dtype kInt8 = at::kChar, kI8 = kInt8;
constexpr Dtype kInt16 = at::kShort, kI16 = kInt16;
constexpr Dtype kInt32 = at::kInt, kI32 = kInt32;
constexpr Dtype kInt64 = at::kLong, kI64 = kInt64;
constexpr Dtype kFloat16 = at::kHalf, kF16 = kFloat16;
constexpr Dtype kFloat32 = at::kFloat, kF32 = kFloat32;
constexpr Dtype kFloat64 = at::kDouble, kF64 = kFloat64;

}  // namespace torch
