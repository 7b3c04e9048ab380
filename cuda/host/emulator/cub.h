// Stands in for CUB's warp and block primitives.
//
// They keep to what CUB promises and to no more. A result that CUB leaves undefined in some threads is NaN
// there, and TempStorage is really used, so that using it again with no barrier is a race here too.
#pragma once

// The version that has both cub::Sum and its successor, cuda::std::plus.
#define CUB_VERSION 200800
#define CUB_MAJOR_VERSION 2
#define CUB_MINOR_VERSION 8

#include "cub_block.h"
#include "cub_movement.h"
#include "cub_warp.h"
