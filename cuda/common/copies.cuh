// Copies of aligned packs from global into shared memory. They pass through no register, so a thread can have
// many under way. Before sm_80 they are a load and a store.
#pragma once

#include "pack.cuh"

namespace workbench {

#if defined(__NVCC__) && __CUDA_ARCH__ >= 800
template <Cache kCache = Cache::keep>
__device__ __forceinline__ void copy_async(void* shared, const void* global) {
  const uint32_t address = __cvta_generic_to_shared(shared);
  if constexpr (kCache == Cache::evict) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(address), "l"(global),
                 "l"(policy)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global) : "memory");
  }
}

// Returns once all of this thread's copies have arrived.
__device__ __forceinline__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ __forceinline__ void end_batch_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// As await_copies, but the latest few batches may still be under way.
template <int kLatest>
__device__ __forceinline__ void await_batches_but() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLatest) : "memory");
}
#else
template <Cache = Cache::keep>
__device__ __forceinline__ void copy_async(void* shared, const void* global) {
  *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
}
__device__ __forceinline__ void await_copies() {}
__device__ __forceinline__ void end_batch_of_copies() {}
template <int>
__device__ __forceinline__ void await_batches_but() {}
#endif

}  // namespace workbench
