#pragma once

#include <ATen/cuda/CUDAContext.h>

#include <ATen/cuda/Atomic.cuh>
