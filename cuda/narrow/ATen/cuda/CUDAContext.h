// Most files include this for the current stream. torch's own also brings cuBLAS, cuSPARSE and cuSOLVER.
#pragma once

#include <workbench/named_libraries.h>

#ifdef WORKBENCH_NAMES_A_LIBRARY
#include_next <ATen/cuda/CUDAContext.h>
#else
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#ifndef AT_CUDA_CHECK
#define AT_CUDA_CHECK(EXPR) C10_CUDA_CHECK(EXPR)
#endif

namespace at::cuda {

TORCH_CUDA_CPP_API cudaDeviceProp* getCurrentDeviceProperties();
TORCH_CUDA_CPP_API cudaDeviceProp* getDeviceProperties(c10::DeviceIndex device);
TORCH_CUDA_CPP_API int warp_size();

}  // namespace at::cuda
#endif
