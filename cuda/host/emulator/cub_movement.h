// CUB's loads, stores, exchanges and sorts. Blocked, a thread has consecutive items; striped, they lie a
// group's width apart.
#pragma once

#include <vector>

#include "cub_block.h"

namespace cub {

enum BlockLoadAlgorithm {
  BLOCK_LOAD_DIRECT,
  BLOCK_LOAD_STRIPED,
  BLOCK_LOAD_VECTORIZE,
  BLOCK_LOAD_TRANSPOSE,
  BLOCK_LOAD_WARP_TRANSPOSE,
  BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED
};
enum BlockStoreAlgorithm {
  BLOCK_STORE_DIRECT,
  BLOCK_STORE_STRIPED,
  BLOCK_STORE_VECTORIZE,
  BLOCK_STORE_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED
};
enum WarpLoadAlgorithm { WARP_LOAD_DIRECT, WARP_LOAD_STRIPED, WARP_LOAD_VECTORIZE, WARP_LOAD_TRANSPOSE };
enum WarpStoreAlgorithm { WARP_STORE_DIRECT, WARP_STORE_STRIPED, WARP_STORE_VECTORIZE, WARP_STORE_TRANSPOSE };

namespace emulated {

// Where one thread's items lie among its group's.
struct Places {
  int first, step;
  int operator[](int item) const { return first + item * step; }
};
inline Places blocked(int rank, int items) { return {rank * items, 1}; }
inline Places striped(int rank, int threads) { return {rank, threads}; }

template <typename Iterator, typename T, int kItems, typename... Filler>
void load(Places places, Iterator from, T (&items)[kItems], int valid = INT_MAX, Filler... filler) {
  for (int i = 0; i < kItems; ++i) {
    if (places[i] < valid) {
      items[i] = from[places[i]];
    } else {
      ((items[i] = filler), ...);
    }
  }
}
template <typename Iterator, typename T, int kItems>
void store(Places places, Iterator to, T (&items)[kItems], int valid = INT_MAX) {
  for (int i = 0; i < kItems && places[i] < valid; ++i) to[places[i]] = items[i];
}

// The four enums above number their algorithms alike.
template <typename T, int kThreads, int kItems, int kAlgorithm, bool kIsBlock>
struct Transfer {
  struct TempStorage {
    char unused[16];  // what follows CUB's own in dynamic shared memory is aligned for a vector
  };
  Transfer() = default;
  Transfer(TempStorage&) {}

  template <typename Iterator, typename... Limits>
  void Load(Iterator from, T (&items)[kItems], Limits... limits) {
    load(places(), from, items, limits...);
    synchronize();
  }
  template <typename Iterator>
  void Store(Iterator to, T (&items)[kItems], int valid = INT_MAX) {
    synchronize();
    store(places(), to, items, valid);
  }

 private:
  static Places places() {
    const int rank = emulator::thread_rank() % kThreads;
    return kAlgorithm == BLOCK_LOAD_STRIPED ? striped(rank, kThreads) : blocked(rank, kItems);
  }
  // A transposition has a barrier in it, which a kernel may be counting on.
  static void synchronize() {
    if (kIsBlock && kAlgorithm >= BLOCK_LOAD_TRANSPOSE && kAlgorithm != BLOCK_LOAD_WARP_TRANSPOSE)
      __syncthreads();
  }
};

template <typename T, int kCount>
struct Tile {
  Uninitialized<T[kCount]> room;
  T* items() { return room.Alias(); }
};

// Sorts blocked keys, and values if there are any, and keeps the order of equal keys.
template <typename Key, typename Value, int kThreads, int kItems>
class Sorter {
 public:
  struct TempStorage {
    Tile<Key, kThreads * kItems> keys;
    Tile<Value, kThreads * kItems> values;
  };
  Sorter() : Sorter(private_storage<TempStorage>()) {}
  Sorter(TempStorage& storage) : storage_(storage) {}

 protected:
  template <typename Less>
  void sort(Key (&keys)[kItems], Value* values, Less less, bool to_striped, int valid = kThreads * kItems) {
    const int rank = emulator::thread_rank();
    const Places own = blocked(rank, kItems), result = to_striped ? striped(rank, kThreads) : own;
    Key* const all_keys = storage_.keys.items();
    Value* const all_values = storage_.values.items();
    store(own, all_keys, keys);
    for (int i = 0; values && i < kItems; ++i) all_values[own[i]] = values[i];
    __syncthreads();
    if (rank == 0) {
      std::vector<std::pair<Key, Value>> pairs;
      for (int i = 0; i < valid; ++i) pairs.emplace_back(all_keys[i], all_values[i]);
      std::stable_sort(pairs.begin(), pairs.end(), [&](auto& a, auto& b) { return less(a.first, b.first); });
      for (int i = 0; i < valid; ++i) std::tie(all_keys[i], all_values[i]) = pairs[i];
    }
    __syncthreads();
    load(result, all_keys, keys);
    for (int i = 0; values && i < kItems; ++i) values[i] = all_values[result[i]];
  }

 private:
  TempStorage& storage_;
};

// The order of a radix sort, in which NaN lies beyond infinity.
template <typename Key>
bool radix_less(const Key& a, const Key& b) {
  if constexpr (std::is_integral_v<Key>) {
    return a < b;
  } else {
    using Bits =
        std::conditional_t<sizeof(Key) == 2, int16_t, std::conditional_t<sizeof(Key) == 4, int32_t, int64_t>>;
    const auto place = [](Bits bits) { return bits < 0 ? -(bits & std::numeric_limits<Bits>::max()) : bits; };
    return place(emulator::bits<Bits>(a)) < place(emulator::bits<Bits>(b));
  }
}

}  // namespace emulated

template <typename T, int kX, int kItems, BlockLoadAlgorithm kAlgorithm = BLOCK_LOAD_DIRECT, int kY = 1,
          int kZ = 1>
using BlockLoad = emulated::Transfer<T, kX * kY * kZ, kItems, kAlgorithm, true>;
template <typename T, int kX, int kItems, BlockStoreAlgorithm kAlgorithm = BLOCK_STORE_DIRECT, int kY = 1,
          int kZ = 1>
using BlockStore = emulated::Transfer<T, kX * kY * kZ, kItems, kAlgorithm, true>;
template <typename T, int kItems, WarpLoadAlgorithm kAlgorithm = WARP_LOAD_DIRECT, int kLanes = warpSize>
using WarpLoad = emulated::Transfer<T, kLanes, kItems, kAlgorithm, false>;
template <typename T, int kItems, WarpStoreAlgorithm kAlgorithm = WARP_STORE_DIRECT, int kLanes = warpSize>
using WarpStore = emulated::Transfer<T, kLanes, kItems, kAlgorithm, false>;

template <typename Iterator, typename T, int kItems, typename... Limits>
void LoadDirectBlocked(int rank, Iterator from, T (&items)[kItems], Limits... limits) {
  emulated::load(emulated::blocked(rank, kItems), from, items, limits...);
}
template <int kThreads, typename Iterator, typename T, int kItems, typename... Limits>
void LoadDirectStriped(int rank, Iterator from, T (&items)[kItems], Limits... limits) {
  emulated::load(emulated::striped(rank, kThreads), from, items, limits...);
}
template <typename Iterator, typename T, int kItems>
void StoreDirectBlocked(int rank, Iterator to, T (&items)[kItems], int valid = INT_MAX) {
  emulated::store(emulated::blocked(rank, kItems), to, items, valid);
}
template <int kThreads, typename Iterator, typename T, int kItems>
void StoreDirectStriped(int rank, Iterator to, T (&items)[kItems], int valid = INT_MAX) {
  emulated::store(emulated::striped(rank, kThreads), to, items, valid);
}

template <typename T, int kX, int kItems, bool = false, int kY = 1, int kZ = 1>
class BlockExchange {
  static constexpr int kThreads = kX * kY * kZ;

 public:
  struct TempStorage : emulated::Tile<T, kThreads * kItems> {};
  BlockExchange() : BlockExchange(emulated::private_storage<TempStorage>()) {}
  BlockExchange(TempStorage& storage) : storage_(storage) {}

  void BlockedToStriped(T (&items)[kItems], T (&results)[kItems]) {
    move(blocked(), items, striped(), results);
  }
  void StripedToBlocked(T (&items)[kItems], T (&results)[kItems]) {
    move(striped(), items, blocked(), results);
  }
  void BlockedToStriped(T (&items)[kItems]) { BlockedToStriped(items, items); }
  void StripedToBlocked(T (&items)[kItems]) { StripedToBlocked(items, items); }

 private:
  static emulated::Places blocked() { return emulated::blocked(emulator::thread_rank(), kItems); }
  static emulated::Places striped() { return emulated::striped(emulator::thread_rank(), kThreads); }

  void move(emulated::Places from, T (&items)[kItems], emulated::Places to, T (&results)[kItems]) {
    emulated::store(from, storage_.items(), items);
    __syncthreads();
    emulated::load(to, storage_.items(), results);
  }

  TempStorage& storage_;
};

template <typename Key, int kThreads, int kItems, typename Value = NullType, int kRadixBits = 4>
struct BlockRadixSort : emulated::Sorter<Key, Value, kThreads, kItems> {
  using emulated::Sorter<Key, Value, kThreads, kItems>::Sorter;

#define EMULATOR_RADIX_SORT(name, left, right, to_striped)                                          \
  void name(Key(&keys)[kItems], Value* values = nullptr) {                                          \
    this->sort(                                                                                     \
        keys, values, [](const Key& a, const Key& b) { return emulated::radix_less(left, right); }, \
        to_striped);                                                                                \
  }
  EMULATOR_RADIX_SORT(Sort, a, b, false)
  EMULATOR_RADIX_SORT(SortDescending, b, a, false)
  EMULATOR_RADIX_SORT(SortBlockedToStriped, a, b, true)
  EMULATOR_RADIX_SORT(SortDescendingBlockedToStriped, b, a, true)
};

template <typename Key, int kThreads, int kItems, typename Value = NullType>
struct BlockMergeSort : emulated::Sorter<Key, Value, kThreads, kItems> {
  using emulated::Sorter<Key, Value, kThreads, kItems>::Sorter;

  template <typename Less>
  void Sort(Key (&keys)[kItems], Less less, int valid = kThreads * kItems, Key = {}) {
    this->sort(keys, nullptr, less, false, valid);
  }
  template <typename Less>
  void Sort(Key (&keys)[kItems], Value (&values)[kItems], Less less, int valid = kThreads * kItems,
            Key = {}) {
    this->sort(keys, values, less, false, valid);
  }
  template <typename... Arguments>
  void StableSort(Arguments&&... arguments) {
    Sort(arguments...);
  }
};

}  // namespace cub
