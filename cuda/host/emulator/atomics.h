// Only one fiber runs at a time, so an operation is atomic as long as its write cannot pause.
#pragma once

#include <algorithm>
#include <cstring>

#include "controls.h"

namespace emulator {

template <typename T>
EMULATOR_OWN T replace(T* address, T value) {
  const T old = *address;
  memcpy(static_cast<void*>(address), &value, sizeof(T));
  return old;
}

template <typename T>
T sum(T a, T b) {
  return a + b;
}
// torch switches the operators of these types off.
inline __half sum(__half a, __half b) { return __hadd(a, b); }
inline __half2 sum(__half2 a, __half2 b) { return __hadd2(a, b); }
inline __nv_bfloat16 sum(__nv_bfloat16 a, __nv_bfloat16 b) { return __hadd(a, b); }
inline __nv_bfloat162 sum(__nv_bfloat162 a, __nv_bfloat162 b) { return __hadd2(a, b); }
inline float2 sum(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline float4 sum(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

// The type of an argument that is converted to T, and has no say in what T is.
template <typename T>
using Like = typename std::enable_if<true, T>::type;

}  // namespace emulator

// Each is the same in every scope.
#define EMULATOR_ATOMIC_IN(name, result)          \
  template <typename T>                           \
  T name(T* address, emulator::Like<T> value) {   \
    const T old = *address;                       \
    return emulator::replace<T>(address, result); \
  }
#define EMULATOR_ATOMIC(name, result)      \
  EMULATOR_ATOMIC_IN(name, result)         \
  EMULATOR_ATOMIC_IN(name##_block, result) \
  EMULATOR_ATOMIC_IN(name##_system, result)

EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicAdd, emulator::sum(old, value))
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicMin, std::min(old, value))
EMULATOR_ATOMIC(atomicMax, std::max(old, value))
EMULATOR_ATOMIC(atomicAnd, old& value)
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicXor, old ^ value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)

template <typename T>
T atomicCAS(T* address, emulator::Like<T> expected, emulator::Like<T> value) {
  return emulator::replace<T>(address, *address == expected ? value : *address);
}
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS

inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
