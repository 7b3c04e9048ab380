#pragma once

#include <torch_cuda.h>

#include <ATen/cuda/Atomic.cuh>
