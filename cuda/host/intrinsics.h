// What device code can call: barriers, shuffles, atomics and arithmetic.
#pragma once

#include <math.h>

#include <type_traits>

#include "scheduler.h"

namespace emulator {

template <typename To, typename From>
To bits(From from) {
  To to{};
  memcpy(static_cast<void*>(&to), &from, std::min(sizeof(To), sizeof(From)));
  return to;
}

inline int lane() { return thread_rank() % warpSize; }

// A shuffle stays within its own run of `width` lanes. From outside it, a thread gets its own value back.
template <typename T>
T shuffle(unsigned mask, T value, int source, int width) {
  const int first = lane() / width * width;
  return bits<T>(
      exchange(mask, bits<uint64_t>(value), source >= first && source < first + width ? source : lane()));
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait(emulator::State::at_barrier); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::exchange(mask, 0, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __trap() { emulator::report("__trap() was called"), emulator::wait(emulator::State::done); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return emulator::shuffle(mask, value, emulator::lane() / width * width + (source & (width - 1)), width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bit, int width = warpSize) {
  return emulator::shuffle(mask, value, emulator::lane() ^ bit, width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize) {
  return emulator::shuffle(mask, value, emulator::lane() + delta, width);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize) {
  return emulator::shuffle(mask, value, emulator::lane() - delta, width);
}

// Only one fiber runs at a time, so an operation is atomic as long as its write cannot pause.
template <typename T, typename V>
EMULATOR_OWN T atomicExch(T* address, V value) {
  const T old = *address, converted = value;
  memcpy(static_cast<void*>(address), &converted, sizeof(T));
  return old;
}
template <typename T, typename V>
T atomicAdd(T* address, V value) {
  return atomicExch(address, *address + static_cast<T>(value));
}
inline unsigned atomicInc(unsigned* address, unsigned limit) {
  return atomicExch(address, *address >= limit ? 0u : *address + 1);
}
template <typename T, typename V>
T atomicMax(T* address, V value) {
  return atomicExch(address, std::max<T>(*address, value));
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}
template <typename T>
T __ldcs(const T* address) {
  return *address;
}
template <typename T>
T __ldcg(const T* address) {
  return *address;
}
template <typename T>
void __stcs(T* address, T value) {
  *address = value;
}
template <typename T>
void __stcg(T* address, T value) {
  *address = value;
}

template <typename A, typename B>
std::common_type_t<A, B> min(A a, B b) {
  return b < a || a != a ? b : a;
}
template <typename A, typename B>
std::common_type_t<A, B> max(A a, B b) {
  return b > a || a != a ? b : a;
}

inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline double rsqrt(double x) { return 1.0 / sqrt(x); }
inline float __frsqrt_rn(float x) { return rsqrt(double{x}); }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frcp_rn(float x) { return 1.0f / x; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline __half __hfma(__half a, __half b, __half c) {
  return __double2half(double(float(a)) * float(b) + float(c));
}
inline __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
inline __nv_bfloat16 __hfma(__nv_bfloat16 a, __nv_bfloat16 b, __nv_bfloat16 c) {
  return __double2bfloat16(double(float(a)) * float(b) + float(c));
}
inline __nv_bfloat162 __hfma2(__nv_bfloat162 a, __nv_bfloat162 b, __nv_bfloat162 c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}

inline float __uint_as_float(unsigned x) { return emulator::bits<float>(x); }
inline float __int_as_float(int x) { return emulator::bits<float>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bits<unsigned>(x); }
inline int __float_as_int(float x) { return emulator::bits<int>(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}
