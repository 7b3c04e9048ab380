// What threads do together: barriers, shuffles, votes and matches.
#pragma once

#include <algorithm>
#include <type_traits>

#include "scheduler.h"

namespace emulator {

inline int lane() { return thread_rank() % warpSize; }
inline unsigned lanes_below(int count) { return count >= warpSize ? ~0u : (1u << count) - 1; }

// The value of lane `source`. One of over 8 bytes goes in pieces.
template <typename T>
EMULATOR_OWN T from_lane(unsigned mask, T value, int source) {
  char* bytes = reinterpret_cast<char*>(&value);
  for (size_t at = 0; at < sizeof(T); at += 8) {
    const size_t count = sizeof(T) - at < 8 ? sizeof(T) - at : 8;
    uint64_t piece = 0;
    memcpy(&piece, bytes + at, count);
    meet(mask, piece);
    piece = brought_by(source);
    memcpy(bytes + at, &piece, count);
  }
  return value;
}

// A shuffle stays within its own run of `width` lanes. From outside it, a thread gets its own value back.
template <typename T>
auto shuffle(unsigned mask, T value, int source, int width) {
  const int first = lane() / width * width;
  // CUDA has overloads in place of a template, which promote a small integer.
  using Value = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int, T>;
  return from_lane<Value>(mask, value, source >= first && source < first + width ? source : lane());
}

// The values of all the lanes in a mask, in the order of the lanes.
template <typename T>
class Gathered {
 public:
  EMULATOR_OWN Gathered(unsigned mask, const T& value) {
    for (size_t at = 0; at < sizeof(T); at += 8) {
      const size_t bytes = sizeof(T) - at < 8 ? sizeof(T) - at : 8;
      uint64_t piece = 0;
      memcpy(&piece, reinterpret_cast<const char*>(&value) + at, bytes);
      lanes = meet(mask, piece), count = 0;
      for (unsigned left = lanes; left != 0; left &= left - 1) {
        piece = brought_by(__builtin_ctz(left));
        memcpy(values_[count++] + at, &piece, bytes);
      }
    }
    rank = __builtin_popcount(lanes & lanes_below(lane()));
  }

  const T& operator[](int index) const { return *reinterpret_cast<const T*>(values_[index]); }

  // Of the first `end` values. As a tree, which is how a GPU rounds it.
  template <typename Op>
  T reduce(Op op, int end, int start = 0) const {
    if (end - start <= 1) return (*this)[start];
    const int middle = (start + end + 1) / 2;
    T left = reduce(op, middle, start), right = reduce(op, end, middle);
    return op(left, right);
  }
  template <typename Op>
  T reduce(Op op) const {
    return reduce(op, count);
  }

  unsigned lanes;
  int count, rank;

 private:
  alignas(T) char values_[warpSize][sizeof(T)];
};

// The lanes that have brought the same bits as this one.
EMULATOR_OWN inline unsigned matching(unsigned mask, uint64_t value) {
  unsigned alike = 0;
  for (unsigned left = meet(mask, value); left != 0; left &= left - 1) {
    if (brought_by(__builtin_ctz(left)) == value) alike |= left & -left;
  }
  return alike;
}

}  // namespace emulator

inline void __syncthreads() { emulator::barrier(false); }
inline int __syncthreads_count(int vote) { return emulator::barrier(vote), emulator::barrier_votes; }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulator::meet(mask, 0); }

template <typename T>
auto __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return emulator::shuffle(mask, value, emulator::lane() / width * width + (source & (width - 1)), width);
}
template <typename T>
auto __shfl_xor_sync(unsigned mask, T value, int bit, int width = warpSize) {
  // This one alone may also read from an earlier run of lanes.
  const int source = (emulator::lane() ^ bit) % warpSize, end = (emulator::lane() / width + 1) * width;
  return emulator::shuffle(mask, value, source < end ? source : emulator::lane(), warpSize);
}
template <typename T>
auto __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize) {
  return emulator::shuffle(mask, value, emulator::lane() + delta, width);
}
template <typename T>
auto __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize) {
  return emulator::shuffle(mask, value, emulator::lane() - delta, width);
}

// The lanes that are at this line together. No meeting of another kind brings a value like a line's.
inline unsigned __activemask(int line = __builtin_LINE()) { return emulator::matching(0, line); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  const unsigned alike = emulator::matching(mask, vote != 0);
  return vote ? alike : emulator::current->met & ~alike;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline int __uni_sync(unsigned mask, int vote) {
  const unsigned alike = emulator::matching(mask, vote != 0);
  return alike == emulator::current->met;
}

template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(T));
  return emulator::matching(mask, bits);
}
template <typename T>
unsigned __match_all_sync(unsigned mask, T value, int* all) {
  const unsigned alike = __match_any_sync(mask, value);
  *all = alike == emulator::current->met;
  return *all ? mask : 0;
}

#define EMULATOR_WARP_REDUCTION(name, result)                                               \
  template <typename T>                                                                     \
  T __reduce_##name##_sync(unsigned mask, T value) {                                        \
    return emulator::Gathered<T>(mask, value).reduce([](T a, T b) -> T { return result; }); \
  }
EMULATOR_WARP_REDUCTION(add, a + b)
EMULATOR_WARP_REDUCTION(min, std::min(a, b))
EMULATOR_WARP_REDUCTION(max, std::max(a, b))
EMULATOR_WARP_REDUCTION(and, a& b)
EMULATOR_WARP_REDUCTION(or, a | b)
EMULATOR_WARP_REDUCTION(xor, a ^ b)
