// Lets blocks all over the GPU share a row, which is more than a cluster can hold.
//
// Each posts its chunk's sum in global memory, and reads the others'. A sum is its own signal: it is never
// negative, so a place that still is has yet to be filled. That needs no fence, and no barrier but one at the
// start. A block that waits keeps its multiprocessor, so all must run at once: see launch_together.
#pragma once

#include <cooperative_groups.h>

#include "plan.cuh"

namespace workbench {

// The blocks with the same blockIdx.y are a team, and take every gridDim.y-th row.
struct Board {
  volatile float* sums;  // [rows][gridDim.x]

  // Returns once all blocks have cleared their places. Loads that were issued before are not held up.
  __device__ void open(int64_t rows) const {
    for (int64_t row = threadIdx.x * gridDim.y + blockIdx.y; row < rows; row += blockDim.x * gridDim.y) {
      post(row, -1.0f);
    }
    cooperative_groups::this_grid().sync();
  }

  __device__ void post(int64_t row, float sum) const { sums[row * gridDim.x + blockIdx.x] = sum; }

  // Thread i asks for the sum of block i, and the threads beyond those get 0. This does not wait.
  __device__ float peek(int64_t row) const {
    return threadIdx.x < gridDim.x ? sums[row * gridDim.x + threadIdx.x] : 0.0f;
  }

  __device__ float await(int64_t row, float peeked) const {
    while (peeked < 0.0f) peeked = peek(row);
    return peeked;
  }
};

struct Teams {
  int threads;  // a block
  int blocks;   // a team
  int count;    // 0 if the GPU has too few multiprocessors for one row
};

// A block for each multiprocessor, in as many teams as can each hold a row and be kept equally busy.
inline Teams plan_teams(const Columns& columns, int64_t rows, int packs, const Device& device) {
  const int most = device.multiprocessors / make_plan(columns, packs, kMaxThreads, 0).chunks;
  if (most == 0) return {};
  const int count = ceil_div(rows, ceil_div(rows, most)), blocks = device.multiprocessors / count;
  const int threads =
      kWarpSize * ceil_div(std::max(ceil_div(columns.packs, packs * blocks), blocks), kWarpSize);
  return {threads, ceil_div(columns.packs, packs * threads), count};
}

// Starts all blocks at once, or returns false if the driver cannot, as when a process has only part of the
// card.
template <typename... Parameters, typename... Arguments>
bool launch_together(void (*kernel)(Parameters...), const Teams& teams, size_t shared_bytes,
                     cudaStream_t stream, Arguments... arguments) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  cudaLaunchAttribute attribute{cudaLaunchAttributeCooperative};
  attribute.val.cooperative = 1;
  const dim3 grid(teams.blocks, teams.count);
  const cudaLaunchConfig_t config{grid, dim3(teams.threads), shared_bytes, stream, &attribute, 1};
  if (cudaLaunchKernelEx(&config, kernel, arguments...) != cudaErrorCooperativeLaunchTooLarge) return true;
  cudaGetLastError();  // which would be reported as this call's
  return false;
}

}  // namespace workbench
