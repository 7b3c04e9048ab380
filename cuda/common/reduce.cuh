// Sums over a warp, a group and a row's chunks, each built on the one before. Every thread receives the
// total, and the order of the additions is fixed, so the same input always gives the same bits.
#pragma once

#include "pack.cuh"

namespace workbench {

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;

// Reduces each run of `lanes` threads, a power of two, with no memory: at every step a thread combines its
// value with that of the thread whose index differs from its own in one bit.
template <typename Combine>
__device__ __forceinline__ float warp_reduce(float value, int lanes, Combine combine) {
#pragma unroll
  for (int bit = kWarpSize / 2; bit > 0; bit /= 2) {
    if (bit < lanes) value = combine(value, __shfl_xor_sync(0xffffffffu, value, bit));
  }
  return value;
}

__device__ __forceinline__ float warp_sum(float value, int lanes = kWarpSize) {
  return warp_reduce(value, lanes, [](float a, float b) { return a + b; });
}

__device__ __forceinline__ float warp_max(float value, int lanes = kWarpSize) {
  return warp_reduce(value, lanes, [](float a, float b) { return fmaxf(a, b); });
}

// The threads that share a chunk of a row, and which of the block's groups they are.
struct Group {
  int threads, index;
};

// Sums N values over a group: part of a warp, or several whole warps that meet in shared memory. A loop must
// alternate `turn` between 0 and 1. With one buffer, a fast warp could overwrite its sum while a slow one was
// still reading the previous round's.
template <int N>
__device__ __forceinline__ void group_sum(float (&values)[N], int turn = 0,
                                          Group group = {int(blockDim.x), int(threadIdx.y)}) {
  if (group.threads <= kWarpSize) {
#pragma unroll
    for (int n = 0; n < N; ++n) values[n] = warp_sum(values[n], group.threads);
    return;
  }
  // Eight places a group. A larger group has the block to itself.
  constexpr int kFew = 8;
  __shared__ float4 warp_sums[2][N][kMaxThreads / kWarpSize];
  const int lane = threadIdx.x % kWarpSize, warps = group.threads / kWarpSize;
  const auto sums = [&](int n) { return reinterpret_cast<float*>(warp_sums[turn][n]) + group.index * kFew; };
#pragma unroll
  for (int n = 0; n < N; ++n) {
    values[n] = warp_sum(values[n]);
    if (lane == 0) sums(n)[threadIdx.x / kWarpSize] = values[n];
  }
  __syncthreads();  // every warp's sum is written before any is read
  if (warps > kFew) {
#pragma unroll
    for (int n = 0; n < N; ++n) values[n] = warp_sum(lane < warps ? sums(n)[lane] : 0.0f);
    return;
  }
  // Each thread reading all of them, in two loads, is quicker than five shuffles in a row.
#pragma unroll
  for (int n = 0; n < N; ++n) {
    const auto few = load_pack<kFew>(sums(n));
    const auto pair = [&](int i) {
      return (i < warps ? few[i] : 0.0f) + (i + 1 < warps ? few[i + 1] : 0.0f);
    };
    values[n] = (pair(0) + pair(2)) + (pair(4) + pair(6));
  }
}

// Sums what an earlier launch left for each chunk of a row. Every warp does so for itself, which needs no
// barrier. Only a row of one chunk can have a group smaller than a warp.
__device__ __forceinline__ float chunk_sum(const float* sums, int chunks) {
  if (chunks == 1) return sums[0];
  float sum = 0.0f;
#pragma unroll 4
  for (int chunk = threadIdx.x % kWarpSize; chunk < chunks; chunk += kWarpSize) sum += sums[chunk];
  return warp_sum(sum);
}

}  // namespace workbench
