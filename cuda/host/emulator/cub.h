// Stands in for CUB's warp and block primitives.
//
// They keep to what CUB promises and to no more. A result that CUB leaves undefined in some threads is NaN
// there, and TempStorage is really used, so that using it again with no barrier is a race here too.
#pragma once

#define CUB_VERSION 300000
#define CUB_MAJOR_VERSION 3
#define CUB_MINOR_VERSION 0

#include "cub_block.h"
#include "cub_movement.h"
#include "cub_warp.h"
