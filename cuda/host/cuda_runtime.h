// Stands in for CUDA's header of this name, so that g++ can run kernel sources on a CPU.
// docs/emulation.md lists what it runs. The types are NVIDIA's own, from the headers in the Triton wheel.
#pragma once

#include <cassert>
#include <cstdio>
#include <memory>  // before __noinline__ is defined, as libstdc++ uses that word itself

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include "fast_math.h"
#include "hooks.h"
#include "intrinsics.h"
#include "runtime.h"

#undef __shared__
#undef __forceinline__
#undef __launch_bounds__
#undef __noinline__
#define __shared__ thread_local
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __noinline__
#define __builtin_assume(...)

// Kernels take their sm_80 paths: the newest with no clusters.
#define __CUDA_ARCH__ 800
