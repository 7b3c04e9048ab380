// Stands in for CUDA's header of this name, so that g++ can run kernel sources on a CPU.
// docs/emulation.md lists what it runs. The types are NVIDIA's own, from the headers in the Triton wheel.
#pragma once

#define __CUDA_RUNTIME_H__  // or a library's header could bring in the real one

#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdio>
#include <ctime>
#include <limits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include "emulator/atomics.h"
#include "emulator/fast_math.h"
#include "emulator/half_math.h"
#include "emulator/hooks.h"
#include "emulator/intrinsics.h"
#include "emulator/runtime.h"
#include "emulator/warp.h"

#undef __shared__
#undef __forceinline__
#undef __launch_bounds__
#define __shared__ thread_local
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_assume(...)

// The rewrite puts these in place of nvcc's own. Kernels take their sm_80 paths: the newest with no clusters.
#define EMULATED__CUDACC__ 1
#define EMULATED__CUDA_ARCH__ 800
#define EMULATED__CUDACC_VER_MAJOR__ (CUDART_VERSION / 1000)
#define EMULATED__CUDACC_VER_MINOR__ (CUDART_VERSION % 1000 / 10)
