// Stands in for libcu++. Most of <cuda/std/...> is the standard library under another name.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <complex>
#include <cstddef>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

namespace cuda {

namespace std {
using namespace ::std;

template <typename T>
struct numeric_limits : ::std::numeric_limits<T> {};

#define EMULATOR_HALF_LIMITS(Half, from_bits, kInfinity, kLeastNormal, kEpsilon, kDigits)                   \
  template <>                                                                                               \
  struct numeric_limits<Half> {                                                                             \
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false, has_infinity = true; \
    static constexpr int digits = kDigits;                                                                  \
    static Half infinity() { return from_bits(kInfinity); }                                                 \
    static Half max() { return from_bits(kInfinity - 1); }                                                  \
    static Half lowest() { return from_bits(0x8000 | (kInfinity - 1)); }                                    \
    static Half min() { return from_bits(kLeastNormal); }                                                   \
    static Half epsilon() { return from_bits(kEpsilon); }                                                   \
    static Half quiet_NaN() { return from_bits(0x7fff); }                                                   \
  };
EMULATOR_HALF_LIMITS(__half, __ushort_as_half, 0x7c00, 0x0400, 0x1400, 11)
EMULATOR_HALF_LIMITS(__nv_bfloat16, __ushort_as_bfloat16, 0x7f80, 0x0080, 0x3c00, 8)
}  // namespace std

template <typename T = void>
struct maximum {
  template <typename A, typename B>
  constexpr ::std::common_type_t<A, B> operator()(const A& a, const B& b) const {
    return a < b ? b : a;
  }
};
template <typename T = void>
struct minimum {
  template <typename A, typename B>
  constexpr ::std::common_type_t<A, B> operator()(const A& a, const B& b) const {
    return a < b ? a : b;
  }
};

template <typename A, typename B>
constexpr auto ceil_div(A a, B b) {
  return a / b + (a % b != 0);
}
template <typename A, typename B>
constexpr auto round_up(A a, B b) {
  return ceil_div(a, b) * b;
}
template <typename A, typename B>
constexpr auto round_down(A a, B b) {
  return a / b * b;
}

enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread };
using ::std::memory_order, ::std::memory_order_relaxed, ::std::memory_order_acquire,
    ::std::memory_order_release, ::std::memory_order_acq_rel, ::std::memory_order_seq_cst;
inline void atomic_thread_fence(memory_order, thread_scope = {}) {}

template <typename T, thread_scope = thread_scope_system>
struct atomic_ref : ::std::atomic_ref<T> {
  using ::std::atomic_ref<T>::operator=;
  explicit atomic_ref(T& value) : ::std::atomic_ref<T>(value), address_(&value) {}
  T fetch_max(T value, memory_order = {}) const { return atomicMax(address_, value); }
  T fetch_min(T value, memory_order = {}) const { return atomicMin(address_, value); }

 private:
  T* address_;
};
template <typename T, thread_scope = thread_scope_system>
using atomic = ::std::atomic<T>;

}  // namespace cuda
