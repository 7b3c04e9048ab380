// CUB's operators, and its reductions and scans over a warp.
#pragma once

#include <cuda_runtime.h>

#include "cuda_std.h"

namespace cub {

struct NullType {};
using Sum = std::plus<>;
using Max = cuda::maximum<>;
using Min = cuda::minimum<>;

template <typename K, typename V>
struct KeyValuePair {
  using Key = K;
  using Value = V;
  K key;
  V value;
  KeyValuePair() = default;
  KeyValuePair(const K& key, const V& value) : key(key), value(value) {}
};

// Of equal values, each takes the lesser key.
struct ArgMax {
  template <typename Pair>
  Pair operator()(const Pair& a, const Pair& b) const {
    return b.value > a.value || (a.value == b.value && b.key < a.key) ? b : a;
  }
};
struct ArgMin {
  template <typename Pair>
  Pair operator()(const Pair& a, const Pair& b) const {
    return b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a;
  }
};

// Room for a T that no constructor fills, as shared memory needs.
template <typename T>
struct Uninitialized {
  alignas(T) char bytes[sizeof(T)];
  T& Alias() { return *reinterpret_cast<T*>(bytes); }
};

namespace emulated {

template <typename T>
T undefined() {
  Uninitialized<T> value;
  memset(value.bytes, 0xff, sizeof(T));
  return value.Alias();
}

template <typename T, int kItems, typename Op>
T fold(const T (&items)[kItems], Op op) {
  T total = items[0];
  for (int i = 1; i < kItems; ++i) total = op(total, items[i]);
  return total;
}

// The lanes of this thread's logical warp. Only a power of two tiles the real one.
template <int kLanes>
unsigned logical_warp() {
  return emulator::lanes_below(kLanes) << (kLanes & (kLanes - 1) ? 0 : emulator::lane() / kLanes * kLanes);
}

}  // namespace emulated

inline unsigned LaneId() { return emulator::lane(); }

template <int kLanes, typename T>
T ShuffleIndex(T value, int source, unsigned mask) {
  return emulator::from_lane(mask, value, emulator::lane() / kLanes * kLanes + source % kLanes);
}
template <int kLanes, typename T>
T ShuffleDown(T value, int delta, int last, unsigned mask) {
  return emulator::from_lane(mask, value,
                             emulator::lane() + (emulator::lane() % kLanes + delta <= last ? delta : 0));
}
template <int kLanes, typename T>
T ShuffleUp(T value, int delta, int first, unsigned mask) {
  return emulator::from_lane(mask, value,
                             emulator::lane() - (emulator::lane() % kLanes - delta >= first ? delta : 0));
}

template <typename T, int kLanes = warpSize, int = 0>
struct WarpReduce {
  struct TempStorage {};
  explicit WarpReduce(TempStorage&) {}

  template <typename Op>
  T Reduce(T value, Op op, int valid = kLanes) {
    const emulator::Gathered<T> all(emulated::logical_warp<kLanes>(), value);
    return all.rank == 0 ? all.reduce(op, std::min(valid, all.count)) : emulated::undefined<T>();
  }
  T Sum(T value, int valid = kLanes) { return Reduce(value, cub::Sum(), valid); }
  T Max(T value, int valid = kLanes) { return Reduce(value, cub::Max(), valid); }
  T Min(T value, int valid = kLanes) { return Reduce(value, cub::Min(), valid); }

  template <typename Flag, typename Op>
  T HeadSegmentedReduce(T value, Flag is_head, Op op) {
    const unsigned lanes = emulated::logical_warp<kLanes>();
    const unsigned heads = __ballot_sync(lanes, is_head) >> (__ffs(lanes) - 1) | 1;
    const emulator::Gathered<T> all(lanes, value);
    const unsigned later = heads & ~emulator::lanes_below(all.rank + 1);
    return heads >> all.rank & 1 ? all.reduce(op, later ? __ffs(later) - 1 : all.count, all.rank)
                                 : emulated::undefined<T>();
  }
  template <typename Flag>
  T HeadSegmentedSum(T value, Flag is_head) {
    return HeadSegmentedReduce(value, is_head, cub::Sum());
  }
};

template <typename T, int kLanes = warpSize, int = 0>
class WarpScan {
 public:
  struct TempStorage {};
  explicit WarpScan(TempStorage&) {}

  template <typename Op>
  void InclusiveScan(T value, T& result, Op op, T& total) {
    const emulator::Gathered<T> all(emulated::logical_warp<kLanes>(), value);
    result = all.reduce(op, all.rank + 1), total = all.reduce(op);
  }
  template <typename Op>
  void ExclusiveScan(T value, T& result, T initial, Op op, T& total) {
    const emulator::Gathered<T> all(emulated::logical_warp<kLanes>(), value);
    result = all.rank ? T(op(initial, all.reduce(op, all.rank))) : initial, total = all.reduce(op);
  }
  template <typename Op>
  void ExclusiveScan(T value, T& result, Op op) {
    const emulator::Gathered<T> all(emulated::logical_warp<kLanes>(), value);
    result = all.rank ? all.reduce(op, all.rank) : emulated::undefined<T>();
  }

  template <typename Op>
  void InclusiveScan(T value, T& result, Op op) {
    InclusiveScan(value, result, op, unused_.Alias());
  }
  template <typename Op>
  void ExclusiveScan(T value, T& result, T initial, Op op) {
    ExclusiveScan(value, result, initial, op, unused_.Alias());
  }
  void InclusiveSum(T value, T& result, T& total) { InclusiveScan(value, result, Sum(), total); }
  void InclusiveSum(T value, T& result) { InclusiveScan(value, result, Sum()); }
  void ExclusiveSum(T value, T& result, T& total) { ExclusiveScan(value, result, T{}, Sum(), total); }
  void ExclusiveSum(T value, T& result) { ExclusiveScan(value, result, T{}, Sum()); }
  T Broadcast(T value, unsigned source) {
    return emulator::Gathered<T>(emulated::logical_warp<kLanes>(), value)[source];
  }

 private:
  Uninitialized<T> unused_;
};

}  // namespace cub
