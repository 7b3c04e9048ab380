// Sums over the rows, one for each column: the gradient of a weight.
//
// A fixed number of blocks walk the rows. Each thread keeps the same columns throughout, so its part of the
// sums adds up in registers. A short last launch adds the blocks' parts in a fixed order, with no atomics.
#pragma once

#include <numeric>

#include "plan.cuh"

namespace workbench {

// In the last launch a block takes 32 columns, and each of its warps kLoads of the parts, so that all loads
// are in flight at once.
constexpr int kLoads = 12, kSumWarps = 16;

inline dim3 block_for_parts(int parts) { return dim3(kWarpSize, ceil_div(parts, kLoads)); }

// How many sets of blocks share the rows. As few as fill the GPU, since each adds a row to dw_parts.
template <typename Args>
int count_parts(const Args& args, const Columns& columns, const Plan& plan, int blocks) {
  const int64_t sets = ceil_div(args.rows, plan.groups);
  int parts = std::clamp(blocks / plan.chunks, 1, kLoads * kSumWarps);
  if (columns.edges != 0) {
    const int multiple = pack_size(args.dtype) / std::gcd(pack_size(args.dtype), plan.groups);
    parts = std::max(1, parts / multiple) * multiple;
  }
  return std::min<int64_t>(parts, sets);
}

// Writes a block's part of dw. Its groups share their columns, so they first meet in shared memory.
template <typename Share, int kSlots, int kSize>
__device__ __forceinline__ void write_part(const Share& share, const float (&dw)[kSlots][kSize], int width,
                                           float* part) {
  extern __shared__ float4 staging[];
  float* const staged = reinterpret_cast<float*>(staging);
  float* const target = blockDim.y == 1 ? part : staged + threadIdx.y * width;
#pragma unroll
  for (int s = 0; s < kSlots; ++s) share.store_floats(target, s, dw[s]);
  if (blockDim.y == 1) return;
  __syncthreads();  // every group's sums are staged before any is read
  for (int column = threadIdx.y * blockDim.x + threadIdx.x; column < width;
       column += blockDim.x * blockDim.y) {
    float sum = 0.0f;
#pragma unroll 8
    for (int group = 0; group < blockDim.y; ++group) sum += staged[group * width + column];
    part[column] = sum;
  }
}

// dw = the sum of `parts` rows.
template <typename W>
__device__ __forceinline__ void sum_parts(float* dw_parts, int parts, int width, W* dw) {
  __shared__ float sums[kSumWarps][kWarpSize];
  const int column = blockIdx.x * kWarpSize + threadIdx.x;
  float values[kLoads], sum = 0.0f;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int part = threadIdx.y * kLoads + i;
    values[i] = part < parts && column < width ? dw_parts[int64_t{part} * width + column] : 0.0f;
  }
#pragma unroll
  for (int i = 0; i < kLoads; ++i) sum += values[i];
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();  // every warp's sums are written before the first warp reads them
  // Left in the L2 cache, the parts would be written to memory, at the expense of whichever kernel runs next.
  // This block was the only reader of a line if rows are whole lines.
  if (const int part = threadIdx.y * kWarpSize + threadIdx.x; part < parts && width % kWarpSize == 0) {
    discard_line(dw_parts + int64_t{part} * width + blockIdx.x * kWarpSize);
  }
  if (threadIdx.y != 0 || column >= width) return;
#pragma unroll
  for (int warp = 1; warp < kSumWarps; ++warp) sum += warp * kLoads < parts ? sums[warp][threadIdx.x] : 0.0f;
  reinterpret_cast<Bits<W>*>(dw)[column] = make_pack<W>([&](int) { return sum; }).word[0];
}

}  // namespace workbench
