// The reduction behind softmax and cross-entropy: a row's maximum, and the sum of exp(x - maximum).
//
// Each thread measures its elements from its own maximum. Where two summaries meet, the one with the lower
// maximum is scaled down to the other's. So one pass is enough, and no exponential exceeds 1.
#pragma once

#include <cfloat>

#include "summary.cuh"

namespace workbench {

constexpr float kLog2e = 1.4426950408889634f;

// One instruction. exp2f takes four, to keep results under 2^-126 from becoming zero.
__device__ __forceinline__ float fast_exp2(float x) {
#ifdef __NVCC__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return x < -126.0f ? 0.0f : exp2f(x);
#endif
}

// 16-bit values are compared two at a time, without being unpacked. NaN is passed over.
template <typename T>
__device__ __forceinline__ float pack_max(const Pack<T>& x) {
  if constexpr (sizeof(T) == 4) {
    return fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3]));
  } else {
    std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162> pairs[4];
    memcpy(pairs, x.word, sizeof(pairs));
    const auto pair = __hmax2(__hmax2(pairs[0], pairs[1]), __hmax2(pairs[2], pairs[3]));
    return fmaxf(__low2float(pair), __high2float(pair));
  }
}

// What is summed beside exp(gap), where gap = x - maximum.
enum class Extra {
  none,
  entropy,   // exp(gap) * gap
  smoothing  // weight * gap, and weight
};

template <Extra kExtra = Extra::none>
struct Exponentials {
  struct Summary {
    float max;
    float sums[1 + static_cast<int>(kExtra)];
  };

  float rate = kLog2e;  // log2(e) / temperature

  // The gap is taken first. x * rate - max * rate would be one instruction, but its rounding error grows
  // with x, until equal values no longer give exp(0).
  __device__ float exp(float gap) const { return fast_exp2(gap * rate); }

  // The maximum is never -infinity, since -infinity less itself is NaN.
  __device__ static Summary empty() { return {-FLT_MAX, {}}; }

  // `weights(s)` gives those of slot s.
  template <typename Share, typename Values, typename Weights = std::nullptr_t>
  __device__ Summary summarize_values(const Share& share, const Values& x, Weights weights = nullptr) const {
    Summary own = empty();
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
      if (share.has(s)) own.max = fmaxf(own.max, Share::size(s) > 1 ? pack_max(x.slot[s]) : x.slot[s][0]);
    }
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
      if (!share.has(s)) continue;
#pragma unroll
      for (int i = 0; i < Share::size(s); ++i) {
        const float gap = x.slot[s][i] - own.max;
        const float term = exp(gap);
        own.sums[0] += term;
        if constexpr (kExtra == Extra::entropy) own.sums[1] += term * finite(gap);
      }
      if constexpr (kExtra == Extra::smoothing) {
        const auto weight = weights(s);
#pragma unroll
        for (int i = 0; i < Share::size(s); ++i) {
          own.sums[1] += weight[i] * (x.slot[s][i] - own.max);
          own.sums[2] += weight[i];
        }
      }
    }
    return own;
  }

  __device__ Summary merge(Summary a, Summary b) const {
    const float max = fmaxf(a.max, b.max);
    a = measured_from(max, a);
    b = measured_from(max, b);
#pragma unroll
    for (int n = 0; n <= static_cast<int>(kExtra); ++n) a.sums[n] += b.sums[n];
    return a;
  }

  __device__ Summary warp_merge(Summary own, int lanes) const {
    own = measured_from(warp_max(own.max, lanes), own);
    warp_sums(own.sums, lanes);
    return own;
  }

  // For a product that must be 0 where its other factor is.
  __device__ static float finite(float gap) { return fmaxf(gap, -FLT_MAX); }

 private:
  __device__ Summary measured_from(float max, Summary old) const {
    const float drop = finite(old.max - max);
    const float factor = exp(drop);
    if constexpr (kExtra == Extra::entropy) old.sums[1] = factor * old.sums[1] + factor * drop * old.sums[0];
    if constexpr (kExtra == Extra::smoothing) old.sums[1] += drop * old.sums[2];
    old.sums[0] *= factor;
    old.max = max;
    return old;
  }
};

}  // namespace workbench
