// CUDA's own floating-point functions and conversions. An approximate one is as exact as the C library's.
#pragma once

#include <math.h>

#include <limits>

// Macros, as the C library declares these names for itself.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf

// Later versions of the C library have these too.
#if !__GLIBC_PREREQ(2, 41)
inline float sinpif(float x) { return sin(M_PI * x); }
inline float cospif(float x) { return cos(M_PI * x); }
#endif
#if !__GLIBC_PREREQ(2, 42)
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline double rsqrt(double x) { return 1.0 / sqrt(x); }
#endif
inline float rsqrt(float x) { return rsqrtf(x); }

inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
inline float rcbrtf(float x) { return 1.0f / cbrtf(x); }
inline float rhypotf(float a, float b) { return 1.0f / hypotf(a, b); }
inline float norm3df(float a, float b, float c) { return std::hypot(a, b, c); }
inline double normcdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }
inline float normcdff(float x) { return normcdf(x); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }

inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frsqrt_rn(float x) { return rsqrt(double{x}); }

// Arithmetic that rounds to nearest. The other roundings are left out, so a file that has one needs a GPU.
#define EMULATOR_ARITHMETIC(T, letter)                    \
  inline T __##letter##add_rn(T a, T b) { return a + b; } \
  inline T __##letter##sub_rn(T a, T b) { return a - b; } \
  inline T __##letter##mul_rn(T a, T b) { return a * b; } \
  inline T __##letter##div_rn(T a, T b) { return a / b; } \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }      \
  inline T __##letter##sqrt_rn(T x) { return std::sqrt(x); }
EMULATOR_ARITHMETIC(float, f)
EMULATOR_ARITHMETIC(double, d)
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fmaf_ieee_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

namespace emulator {

// A GPU's conversion saturates, and makes 0 of NaN.
template <typename Integer>
Integer saturated(double whole) {
  using Limits = std::numeric_limits<Integer>;
  if (whole != whole) return 0;
  return whole <= Limits::min() ? Limits::min() : whole >= Limits::max() ? Limits::max() : Integer(whole);
}

}  // namespace emulator

#define EMULATOR_TO_INTEGER(name, From, Integer)                                          \
  inline Integer name##_rn(From x) { return emulator::saturated<Integer>(nearbyint(x)); } \
  inline Integer name##_rz(From x) { return emulator::saturated<Integer>(trunc(x)); }     \
  inline Integer name##_rd(From x) { return emulator::saturated<Integer>(floor(x)); }     \
  inline Integer name##_ru(From x) { return emulator::saturated<Integer>(ceil(x)); }
EMULATOR_TO_INTEGER(__float2int, float, int)
EMULATOR_TO_INTEGER(__float2uint, float, unsigned)
EMULATOR_TO_INTEGER(__float2ll, float, long long)
EMULATOR_TO_INTEGER(__double2int, double, int)

inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }
inline float __ull2float_rn(unsigned long long x) { return x; }
inline float __double2float_rn(double x) { return x; }
inline double __int2double_rn(int x) { return x; }
