// Reductions whose result is more than a sum, over a group, a cluster and a row's chunks.
//
// A summary is a few floats that stand for some of a row's elements, such as their maximum and the sum of
// their exponentials. A reduction says how summaries combine:
//
//     Summary                        a struct of floats
//     empty()                        the summary of no elements
//     merge(a, b)                    that of two sets of elements together
//     warp_merge(summary, lanes)     that of each run of `lanes` threads, for every one of them
//
// However wide the row, its threads then meet only once. The order is fixed, and so are the bits.
#pragma once

#include "cluster.cuh"

namespace workbench {

// One instruction, within a unit in the last place. A division takes several, to handle subnormal numbers.
__device__ __forceinline__ float fast_reciprocal(float x) {
#ifdef __NVCC__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1.0f / x;
#endif
}

// Several warp_sums, step by step together, so that their shuffles overlap.
template <int N>
__device__ __forceinline__ void warp_sums(float (&values)[N], int lanes) {
#pragma unroll
  for (int bit = kWarpSize / 2; bit > 0; bit /= 2) {
    if (bit >= lanes) continue;
#pragma unroll
    for (int n = 0; n < N; ++n) values[n] += __shfl_xor_sync(0xffffffffu, values[n], bit);
  }
}

// The simplest reduction.
struct Sum {
  using Summary = float;

  __device__ static float empty() { return 0.0f; }
  __device__ static float merge(float a, float b) { return a + b; }
  __device__ static float warp_merge(float sum, int lanes) { return warp_sum(sum, lanes); }
};

// The power of two that holds `count`, at most a warp's worth.
__device__ __forceinline__ int lanes_for(int count) {
  int lanes = 1;
#pragma unroll
  for (int half = 1; half < kWarpSize; half *= 2) lanes = count > half ? 2 * half : lanes;
  return lanes;
}

// Merges part(0) to part(count - 1), at most a warp's worth, in as few steps as their number allows.
template <typename Reduction, typename Part>
__device__ __forceinline__ auto merge_few(const Reduction& reduction, int count, Part part) {
  const int lanes = lanes_for(count), index = threadIdx.x & (lanes - 1);
  return reduction.warp_merge(index < count ? part(index) : reduction.empty(), lanes);
}

// Over a group. A kernel may call it once.
template <typename Reduction, typename Summary>
__device__ __forceinline__ Summary group_merge(const Reduction& reduction, Summary own,
                                               Group group = {int(blockDim.x), int(threadIdx.y)}) {
  if (group.threads < kWarpSize) return reduction.warp_merge(own, group.threads);
  own = reduction.warp_merge(own, kWarpSize);
  if (group.threads == kWarpSize) return own;

  __shared__ Summary of_warps[kMaxThreads / kWarpSize];
  const int warps = group.threads / kWarpSize;
  Summary* const of_group = of_warps + group.index * warps;
  if (threadIdx.x % kWarpSize == 0) of_group[threadIdx.x / kWarpSize] = own;
  __syncthreads();  // every warp's summary is written before any is read
  return merge_few(reduction, warps, [&](int warp) { return of_group[warp]; });
}

// As group_merge, with the same bits and no branch, for a block that is one group of up to kWarps warps.
template <int kWarps, typename Reduction, typename Summary>
__device__ __forceinline__ Summary block_merge(const Reduction& reduction, Summary own, int threads) {
  __shared__ Summary of_warps[kWarps];
  own = reduction.warp_merge(own, kWarpSize);
  if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = own;
  __syncthreads();  // every warp's summary is written before any is read
  const int lanes = lanes_for(kWarps), warp = threadIdx.x & (lanes - 1);
  return reduction.warp_merge(warp * kWarpSize < threads ? of_warps[warp] : reduction.empty(), lanes);
}

template <typename Summary>
using ClusterOf = Cluster<sizeof(Summary) / sizeof(float)>;

// Over the blocks of a cluster, which ClusterOf<Summary>::open has made ready.
template <typename Reduction, typename Summary>
__device__ __forceinline__ Summary cluster_merge(const Reduction& reduction, Summary own, int rank,
                                                 int blocks) {
  constexpr int kFloats = sizeof(Summary) / sizeof(float);
  float values[kFloats];
  memcpy(values, &own, sizeof(Summary));
  const auto& table = ClusterOf<Summary>::exchange(values, rank, blocks);
  return merge_few(reduction, blocks, [&](int block) {
#pragma unroll
    for (int n = 0; n < kFloats; ++n) values[n] = table[n][block];
    Summary other;
    memcpy(&other, values, sizeof(Summary));
    return other;
  });
}

// Over what an earlier launch left for a row. Every warp does so for itself, which needs no barrier. Only a
// row of one part can have a group smaller than a warp.
template <typename Reduction, typename Summary>
__device__ __forceinline__ Summary parts_merge(const Reduction& reduction, const Summary* parts, int count) {
  if (count == 1) return parts[0];
  const int lane = threadIdx.x % kWarpSize;
  Summary own = lane < count ? parts[lane] : reduction.empty();
#pragma unroll 1
  for (int part = lane + kWarpSize; part < count; part += kWarpSize) own = reduction.merge(own, parts[part]);
  return reduction.warp_merge(own, kWarpSize);
}

}  // namespace workbench
