// Stands in for CUDA's cooperative groups: the block, groups of lanes within a warp, and the grid's
// numbering.
#pragma once

#include <cuda_runtime.h>

#include "emulator/async_copies.h"
#include "emulator/cuda_std.h"

namespace cooperative_groups {

// The whole block, or some lanes of a warp.
class thread_group {
 public:
  explicit thread_group(unsigned lanes) : lanes_(lanes) {}

  void sync() const { lanes_ ? __syncwarp(lanes_) : __syncthreads(); }
  unsigned num_threads() const { return lanes_ ? __popc(lanes_) : blockDim.x * blockDim.y * blockDim.z; }
  unsigned size() const { return num_threads(); }
  unsigned thread_rank() const {
    return lanes_ ? __popc(lanes_ & emulator::lanes_below(emulator::lane())) : emulator::thread_rank();
  }

  unsigned lanes() const { return lanes_; }  // none for the block

 private:
  unsigned lanes_;
};

struct thread_block : thread_group {
  thread_block() : thread_group(0) {}
  static void sync() { __syncthreads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};
inline thread_block this_thread_block() { return {}; }

struct grid_group {
  static void sync() { emulator::needs_a_gpu("a barrier for the whole grid"); }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long block_rank() {
    return (1ull * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static unsigned long long num_threads() { return num_blocks() * thread_block().size(); }
  static unsigned long long size() { return num_threads(); }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block().size() + emulator::thread_rank();
  }
};
inline grid_group this_grid() { return {}; }

// Ranks count within the group, and so do the bits of a ballot.
class coalesced_group : public thread_group {
 public:
  explicit coalesced_group(unsigned lanes, unsigned rank = 0, unsigned count = 1)
      : thread_group(lanes), meta_rank_(rank), meta_count_(count) {}

  unsigned meta_group_rank() const { return meta_rank_; }
  unsigned meta_group_size() const { return meta_count_; }

  template <typename T>
  T shfl(T value, unsigned rank) const {
    unsigned left = lanes();
    for (rank %= size(); rank > 0; --rank) left &= left - 1;
    return emulator::from_lane(lanes(), value, __ffs(left) - 1);
  }
  template <typename T>
  T shfl_down(T value, unsigned delta) const {
    return shfl(value, thread_rank() + (thread_rank() + delta < size() ? delta : 0));
  }
  template <typename T>
  T shfl_up(T value, unsigned delta) const {
    return shfl(value, thread_rank() - (delta <= thread_rank() ? delta : 0));
  }
  template <typename T>
  T shfl_xor(T value, unsigned bits) const {
    return shfl(value, (thread_rank() ^ bits) < size() ? thread_rank() ^ bits : thread_rank());
  }

  int any(int vote) const { return __any_sync(lanes(), vote); }
  int all(int vote) const { return __all_sync(lanes(), vote); }
  unsigned ballot(int vote) const { return as_ranks(__ballot_sync(lanes(), vote)); }
  template <typename T>
  unsigned match_any(T value) const {
    return as_ranks(__match_any_sync(lanes(), value));
  }
  template <typename T>
  unsigned match_all(T value, int& all) const {
    return as_ranks(__match_all_sync(lanes(), value, &all));
  }

 private:
  unsigned as_ranks(unsigned chosen) const {
    unsigned ranks = 0, rank = 0;
    for (unsigned left = lanes(); left != 0; left &= left - 1)
      ranks |= unsigned{(chosen & left & -left) != 0} << rank++;
    return ranks;
  }

  unsigned meta_rank_, meta_count_;
};

inline coalesced_group coalesced_threads(int line = __builtin_LINE()) {
  return coalesced_group(__activemask(line));
}

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  if (size > warpSize) emulator::needs_a_gpu("cooperative groups' tiles of more than a warp");
  const unsigned lanes = emulator::lanes_below(size) << emulator::lane() / size * size;
  return coalesced_group(lanes, parent.thread_rank() / size, (parent.size() + size - 1) / size);
}

template <unsigned kSize, typename Parent = void>
struct thread_block_tile : coalesced_group {
  explicit thread_block_tile(const coalesced_group& lanes) : coalesced_group(lanes) {}
  template <typename OtherParent>
  thread_block_tile(const thread_block_tile<kSize, OtherParent>& other) : coalesced_group(other) {}
  static constexpr unsigned num_threads() { return kSize; }
  static constexpr unsigned size() { return kSize; }
};

template <unsigned kSize, typename Parent>
thread_block_tile<kSize, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<kSize, Parent>(tiled_partition(parent, kSize));
}
inline thread_block_tile<1> this_thread() { return tiled_partition<1>(thread_block()); }

template <typename Label>
coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  return coalesced_group(__match_any_sync(parent.lanes(), label));
}
inline coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  return labeled_partition(parent, side);
}

template <typename Group>
void sync(const Group& group) {
  group.sync();
}
template <typename Group>
auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <typename Group>
auto group_size(const Group& group) {
  return group.size();
}

// `less` and `greater` give the lesser and the greater value, unlike the standard library's.
#define EMULATOR_GROUP_OPERATION(name, result)      \
  template <typename T>                             \
  struct name {                                     \
    T operator()(T a, T b) const { return result; } \
  };
EMULATOR_GROUP_OPERATION(plus, a + b)
EMULATOR_GROUP_OPERATION(less, b < a ? b : a)
EMULATOR_GROUP_OPERATION(greater, a < b ? b : a)
EMULATOR_GROUP_OPERATION(bit_and, a& b)
EMULATOR_GROUP_OPERATION(bit_or, a | b)
EMULATOR_GROUP_OPERATION(bit_xor, a ^ b)

template <typename T, typename Op>
T reduce(const coalesced_group& group, T value, Op op) {
  return emulator::Gathered<T>(group.lanes(), value).reduce(op);
}
template <typename T, typename Op = plus<T>>
T inclusive_scan(const coalesced_group& group, T value, Op op = {}) {
  const emulator::Gathered<T> all(group.lanes(), value);
  return all.reduce(op, all.rank + 1);
}
template <typename T, typename Op = plus<T>>
T exclusive_scan(const coalesced_group& group, T value, Op op = {}) {
  const emulator::Gathered<T> all(group.lanes(), value);
  return all.rank ? all.reduce(op, all.rank) : T{};
}

template <typename Group, typename Function, typename... Arguments>
void invoke_one(const Group& group, Function function, Arguments... arguments) {
  if (group.thread_rank() == 0) function(arguments...);
}

inline void memcpy_async(const thread_group& group, void* to, const void* from, size_t bytes) {
  auto& copies = emulator::AsyncCopies::of_this_thread();
  const size_t start = bytes * group.thread_rank() / group.size(),
               end = bytes * (group.thread_rank() + 1) / group.size();
  copies.add(static_cast<char*>(to) + start, static_cast<const char*>(from) + start, end - start, 0);
  copies.commit();
}
template <unsigned kLatest>
void wait_prior(const thread_group& group) {
  __pipeline_wait_prior(kLatest);
  group.sync();
}
inline void wait(const thread_group& group) { wait_prior<0>(group); }

}  // namespace cooperative_groups
