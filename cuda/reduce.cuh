// Sums over a warp, a group and a cluster, each built on the one before. Every thread receives the total,
// and the order of the additions is fixed, so the same input always gives the same bits.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace workbench {

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;
constexpr int kMaxClusterSize = 16;

// Sums each run of `lanes` threads, a power of two, with no memory: at every step a thread adds the value
// of the thread whose index differs from its own in one bit.
__device__ __forceinline__ float warp_sum(float value, int lanes = kWarpSize) {
#pragma unroll
  for (int bit = kWarpSize / 2; bit > 0; bit /= 2) {
    if (bit < lanes) value += __shfl_xor_sync(0xffffffffu, value, bit);
  }
  return value;
}

// Sums N values over the blockDim.x threads of a group: part of a warp, or several whole warps that meet
// in shared memory. A loop must alternate `turn` between 0 and 1. With one buffer, a fast warp could
// overwrite its sum while a slow one was still reading the previous round's.
template <int N>
__device__ __forceinline__ void group_sum(float (&values)[N], int turn = 0) {
  if (blockDim.x <= kWarpSize) {
#pragma unroll
    for (int n = 0; n < N; ++n) values[n] = warp_sum(values[n], blockDim.x);
    return;
  }
  __shared__ float warp_sums[2][N][kMaxThreads / kWarpSize];
  const int lane = threadIdx.x % kWarpSize, warps = blockDim.x / kWarpSize, first = threadIdx.y * warps;
#pragma unroll
  for (int n = 0; n < N; ++n) {
    values[n] = warp_sum(values[n]);
    if (lane == 0) warp_sums[turn][n][first + threadIdx.x / kWarpSize] = values[n];
  }
  __syncthreads();  // every warp's sum is written before any is read
#pragma unroll
  for (int n = 0; n < N; ++n) values[n] = warp_sum(lane < warps ? warp_sums[turn][n][first + lane] : 0.0f);
}

__device__ __forceinline__ float group_sum(float value) {
  float values[] = {value};
  group_sum(values);
  return values[0];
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

// Sums one value a block over a thread-block cluster (sm_90). Each block sends its value straight into the
// shared memory of all the others, and waits until as many bytes have arrived in its own.
class ClusterSum {
 public:
#if __CUDA_ARCH__ >= 900
  // Call first, so that the cluster's blocks can all start while the loads are in flight.
  __device__ static void open(int blocks) {
#if CL == 0
    if (threadIdx.x == 0) {
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], 1;\n"
          "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n"
          "fence.mbarrier_init.release.cluster;" ::"r"(address(&inbox().barrier)),
          "r"(blocks * 4)
          : "memory");
    }
#endif
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }

  __device__ static float finish(float value, int rank, int blocks) {
    asm volatile("barrier.cluster.wait;" ::: "memory");  // every inbox is open
#if CL == 0
    if (threadIdx.x < blocks) {
      asm volatile(
          "{ .reg .b32 slot, barrier;\n"
          "mapa.shared::cluster.u32 slot, %0, %2;\n"
          "mapa.shared::cluster.u32 barrier, %1, %2;\n"
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [slot], %3, [barrier]; }" ::"r"(
              address(&inbox().values[rank])),
          "r"(address(&inbox().barrier)), "r"(threadIdx.x), "f"(value)
          : "memory");
    }
    asm volatile(
        "{ .reg .pred full;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 full, [%0], 0;\n"
        "@!full bra again; }" ::"r"(address(&inbox().barrier))
        : "memory");
#else
    if (threadIdx.x < blocks) *static_cast<float*>(__cluster_map_shared_rank(&inbox().values[rank], threadIdx.x)) = value;
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
#endif
    const int lane = threadIdx.x % kMaxClusterSize;
    return warp_sum(lane < blocks ? inbox().values[lane] : 0.0f, kMaxClusterSize);
  }

 private:
  struct Inbox {
    uint64_t barrier;
    float values[kMaxClusterSize];
  };
  __device__ static Inbox& inbox() {
    __shared__ Inbox inbox;
    return inbox;
  }
  __device__ static uint32_t address(const void* shared) { return __cvta_generic_to_shared(shared); }
#else
  // Older cards and the emulator are never given a cluster.
  __device__ static void open(int) { __trap(); }
  __device__ static float finish(float value, int, int) { return value; }
#endif
};

}  // namespace workbench
