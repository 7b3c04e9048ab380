// The functions on 16-bit floats that NVIDIA's headers have for the device alone.
#pragma once

#include "fast_math.h"

// Each is computed in double, and rounded once.
#define EMULATOR_HALF_FUNCTION(name, Half, Pair, widen, narrow, result) \
  inline Half h##name(Half value) {                                     \
    const double x = widen(value);                                      \
    return narrow(result);                                              \
  }                                                                     \
  inline Pair h2##name(Pair pair) { return {h##name(pair.x), h##name(pair.y)}; }

#define EMULATOR_HALF_FMA(suffix, Half, Pair, widen, narrow, result)       \
  inline Half __hfma##suffix(Half a, Half b, Half c) {                     \
    const double x = double(widen(a)) * widen(b) + widen(c);               \
    return narrow(result);                                                 \
  }                                                                        \
  inline Pair __hfma2##suffix(Pair a, Pair b, Pair c) {                    \
    return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)}; \
  }

#define EMULATOR_HALF_MATH(...)                             \
  EMULATOR_HALF_FUNCTION(exp, __VA_ARGS__, exp(x))          \
  EMULATOR_HALF_FUNCTION(exp2, __VA_ARGS__, exp2(x))        \
  EMULATOR_HALF_FUNCTION(exp10, __VA_ARGS__, exp10(x))      \
  EMULATOR_HALF_FUNCTION(log, __VA_ARGS__, log(x))          \
  EMULATOR_HALF_FUNCTION(log2, __VA_ARGS__, log2(x))        \
  EMULATOR_HALF_FUNCTION(log10, __VA_ARGS__, log10(x))      \
  EMULATOR_HALF_FUNCTION(sqrt, __VA_ARGS__, sqrt(x))        \
  EMULATOR_HALF_FUNCTION(rsqrt, __VA_ARGS__, rsqrt(x))      \
  EMULATOR_HALF_FUNCTION(rcp, __VA_ARGS__, 1 / x)           \
  EMULATOR_HALF_FUNCTION(sin, __VA_ARGS__, sin(x))          \
  EMULATOR_HALF_FUNCTION(cos, __VA_ARGS__, cos(x))          \
  EMULATOR_HALF_FUNCTION(tanh, __VA_ARGS__, tanh(x))        \
  EMULATOR_HALF_FUNCTION(tanh_approx, __VA_ARGS__, tanh(x)) \
  EMULATOR_HALF_FUNCTION(ceil, __VA_ARGS__, ceil(x))        \
  EMULATOR_HALF_FUNCTION(floor, __VA_ARGS__, floor(x))      \
  EMULATOR_HALF_FUNCTION(trunc, __VA_ARGS__, trunc(x))      \
  EMULATOR_HALF_FUNCTION(rint, __VA_ARGS__, nearbyint(x))   \
  EMULATOR_HALF_FMA(, __VA_ARGS__, x)                       \
  EMULATOR_HALF_FMA(_relu, __VA_ARGS__, x < 0 ? 0 : x)      \
  EMULATOR_HALF_FMA(_sat, __VA_ARGS__, fmin(fmax(x, 0.0), 1.0))
EMULATOR_HALF_MATH(__half, __half2, __half2float, __double2half)
EMULATOR_HALF_MATH(__nv_bfloat16, __nv_bfloat162, __bfloat162float, __double2bfloat16)

inline int __half2int_rn(__half x) { return __float2int_rn(__half2float(x)); }
inline int __half2int_rd(__half x) { return __float2int_rd(__half2float(x)); }
inline int __half2int_ru(__half x) { return __float2int_ru(__half2float(x)); }
inline int __bfloat162int_rn(__nv_bfloat16 x) { return __float2int_rn(__bfloat162float(x)); }
inline int __bfloat162int_rd(__nv_bfloat16 x) { return __float2int_rd(__bfloat162float(x)); }
inline int __bfloat162int_ru(__nv_bfloat16 x) { return __float2int_ru(__bfloat162float(x)); }
