// Has the L2 cache fetch the rows that a block which starts a little later will load.
//
// A block has loads in flight only until its row is in, and none while it sums and stores. Where registers
// allow few blocks on a multiprocessor, the memory bus then idles. From sm_90 on one instruction asks for a
// block's whole share, and holds no register meanwhile.
#pragma once

#include "plan.cuh"

namespace workbench {

struct Ahead {
  int64_t first, last;  // the least and the greatest offset that may be asked for, in bytes
  int64_t step;         // from one block to the next, in 256ths of a byte
  int bytes;            // that a block asks for

  // Blocks start in the order of their indices, and take the tensor in that order.
  __device__ void prefetch(const void* tensor) const {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x + threadIdx.y != 0) return;
    const int64_t offset = first + (blockIdx.x * step >> 8);
    if (offset > last) return;
    const uintptr_t address = (reinterpret_cast<uintptr_t>(tensor) + offset) / 16 * 16;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes) : "memory");
#endif
  }
};

// How far ahead, in bytes. Half as much gains less, and half as much again lost 3% on an H100.
inline int64_t lead_of(const Device& device) {
  return int64_t{device.multiprocessors} * device.bytes_in_flight() * 7 / 8;
}

// For x. An op that reads a second input has enough in flight, and would lose a few percent.
template <typename Args>
Ahead plan_ahead(const Args& args, int64_t blocks, bool reads_more, const Device& device) {
  const int64_t total = args.rows * args.width * (16 / pack_size(args.dtype));
  const int64_t lead = lead_of(device), bytes = ceil_div(total, blocks);
  if (reads_more || !is_contiguous(args) || !device.has_clusters() || bytes > lead) return {0, -1};
  return {lead, total - bytes - 16, total * 256 / blocks, static_cast<int>(ceil_div(bytes, 16) * 16)};
}

}  // namespace workbench
