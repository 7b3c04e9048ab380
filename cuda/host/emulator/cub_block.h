// CUB's reductions and scans over a block. Each warp leaves its total in TempStorage, and one barrier
// follows.
#pragma once

#include "cub_warp.h"

namespace cub {

// The choice affects speed alone.
enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY,
  BLOCK_REDUCE_RAKING,
  BLOCK_REDUCE_WARP_REDUCTIONS,
  BLOCK_REDUCE_WARP_REDUCTIONS_NONDETERMINISTIC
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

namespace emulated {

// What a primitive uses if it is given no TempStorage.
template <typename Storage>
Storage& private_storage() {
  __shared__ Storage storage;
  return storage;
}

template <typename T, int kThreads>
struct WarpTotals {
  Uninitialized<T> totals[(kThreads + warpSize - 1) / warpSize];

  template <typename Op>
  T of_first(int warps, Op op) {
    T total = totals[0].Alias();
    for (int warp = 1; warp < warps; ++warp) total = op(total, totals[warp].Alias());
    return total;
  }
};

}  // namespace emulated

template <typename T, int kX, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int kY = 1, int kZ = 1,
          int = 0>
class BlockReduce {
  static constexpr int kThreads = kX * kY * kZ;

 public:
  struct TempStorage : emulated::WarpTotals<T, kThreads> {};
  BlockReduce() : BlockReduce(emulated::private_storage<TempStorage>()) {}
  BlockReduce(TempStorage& storage) : storage_(storage) {}

  template <typename Op>
  T Reduce(T value, Op op, int valid = kThreads) {
    valid = std::min(valid, kThreads);
    const int warp = emulator::thread_rank() / warpSize;
    const emulator::Gathered<T> lanes(~0u, value);
    T own = emulated::undefined<T>();
    if (lanes.rank == 0) own = lanes.reduce(op, std::min(valid - warp * warpSize, lanes.count));
    // Thread 0 keeps its own warp's total, so that nothing but a late read of the others' can be a race.
    if (lanes.rank == 0 && warp > 0) storage_.totals[warp].Alias() = own;
    __syncthreads();
    if (emulator::thread_rank() != 0) return emulated::undefined<T>();
    for (int other = 1; other * warpSize < valid; ++other) own = op(own, storage_.totals[other].Alias());
    return own;
  }
  template <int kItems, typename Op>
  T Reduce(T (&items)[kItems], Op op) {
    return Reduce(emulated::fold(items, op), op);
  }
  T Sum(T value, int valid = kThreads) { return Reduce(value, cub::Sum(), valid); }
  template <int kItems>
  T Sum(T (&items)[kItems]) {
    return Reduce(items, cub::Sum());
  }

 private:
  TempStorage& storage_;
};

// `Items` is a T or an array of them. What comes last, if anything, is a T that receives the block's total,
// or a function that is given that total in the first warp, and returns what precedes the block.
template <typename T, int kX, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int kY = 1, int kZ = 1, int = 0>
class BlockScan {
  static constexpr int kThreads = kX * kY * kZ, kWarps = (kThreads + warpSize - 1) / warpSize;

 public:
  struct TempStorage : emulated::WarpTotals<T, kThreads> {
    Uninitialized<T> prefix;
  };
  BlockScan() : BlockScan(emulated::private_storage<TempStorage>()) {}
  BlockScan(TempStorage& storage) : storage_(storage) {}

  template <typename Items, typename... Last>
  void InclusiveSum(const emulator::Like<Items>& items, Items& results, Last&&... last) {
    scan(items, results, true, std::nullopt, Sum(), last...);
  }
  template <typename Items, typename... Last>
  void ExclusiveSum(const emulator::Like<Items>& items, Items& results, Last&&... last) {
    scan(items, results, false, T{}, Sum(), last...);
  }
  template <typename Items, typename Op, typename... Last>
  void InclusiveScan(const emulator::Like<Items>& items, Items& results, Op op, Last&&... last) {
    scan(items, results, true, std::nullopt, op, last...);
  }
  template <typename Items, typename First, typename... Others>
  void ExclusiveScan(const emulator::Like<Items>& items, Items& results, First first, Others&&... others) {
    if constexpr (std::is_convertible_v<First, T>) {
      scan(items, results, false, T(first), others...);
    } else {
      scan(items, results, false, std::nullopt, first, others...);
    }
  }

 private:
  template <typename Items, typename Op, typename... Last>
  void scan(const Items& given, Items& scanned, bool is_inclusive, std::optional<T> before, Op op,
            Last&... last) {
    constexpr int kItems = sizeof(Items) / sizeof(T);
    const auto& items = reinterpret_cast<const T(&)[kItems]>(given);
    const auto extend = [&](const T& value) { before = before ? T(op(*before, value)) : value; };
    const int warp = emulator::thread_rank() / warpSize;

    const emulator::Gathered<T> lanes(~0u, emulated::fold(items, op));
    if (lanes.rank == 0) storage_.totals[warp].Alias() = lanes.reduce(op);
    __syncthreads();
    (finish(storage_.of_first(kWarps, op), before, last), ...);
    if (warp > 0) extend(storage_.of_first(warp, op));
    if (lanes.rank > 0) extend(lanes.reduce(op, lanes.rank));
    for (int i = 0; i < kItems; ++i) {
      const T exclusive = before ? *before : emulated::undefined<T>();
      extend(items[i]);
      reinterpret_cast<T*>(&scanned)[i] = is_inclusive ? *before : exclusive;
    }
  }

  void finish(const T& total, std::optional<T>&, T& receiver) { receiver = total; }
  template <typename Callback>
  void finish(const T& total, std::optional<T>& before, Callback& callback) {
    if (emulator::thread_rank() < warpSize) {
      const T prefix = callback(total);
      if (emulator::thread_rank() == 0) storage_.prefix.Alias() = prefix;
    }
    __syncthreads();
    before = storage_.prefix.Alias();
  }

  TempStorage& storage_;
};

}  // namespace cub
