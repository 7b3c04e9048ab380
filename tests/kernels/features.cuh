#pragma once

template <int kLanes>
__device__ float warp_total(float value) {
  for (int delta = kLanes / 2; delta > 0; delta /= 2) value += __shfl_down_sync(0xffffffff, value, delta);
  return __shfl_sync(0xffffffff, value, 0);
}
