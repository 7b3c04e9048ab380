// The reduction behind LayerNorm: a count, a mean, and the sum of squared distances from that mean.
//
// mean(x^2) - mean(x)^2 would lose the variance of values that lie far from zero. Here nothing is squared
// before a nearby value is taken from it, and equal values have exactly their own mean.
#pragma once

#include "../common/summary.cuh"

namespace workbench::layer_norm {

struct Moments {
  struct Summary {
    float count, mean, squares;
  };

  __device__ static Summary empty() { return {}; }

  // Distances from the thread's first element. Each slot has its own chains of additions, so that they
  // overlap.
  template <typename Share, typename Values>
  __device__ static Summary summarize_values(const Share& share, const Values& x) {
    const float pivot = share.has(0) ? x.slot[0][0] : x.slot[Share::kSlots - 1][0];
    float count = 0.0f, offset = 0.0f, squares = 0.0f;
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
      const float from = share.has(s) ? pivot : 0.0f;  // a slot that the thread lacks is zeros
      float own_offset = x.slot[s][0] - from;
      float own_squares = own_offset * own_offset;
#pragma unroll
      for (int i = 1; i < Share::size(s); ++i) {
        const float distance = x.slot[s][i] - from;
        own_offset += distance;
        own_squares = fmaf(distance, distance, own_squares);
      }
      count += share.has(s) ? Share::size(s) : 0.0f;
      offset += own_offset;
      squares += own_squares;
    }
    return about_mean(count, pivot, offset, squares);
  }

  __device__ static Summary merge(const Summary& a, const Summary& b) {
    if (a.count == 0.0f) return b;
    const float count = a.count + b.count;
    const float distance = b.mean - a.mean;
    const float shift = distance * per(b.count, count);
    return {count, a.mean + shift, a.squares + b.squares + shift * distance * a.count};
  }

  // Distances from the first lane's mean.
  __device__ static Summary warp_merge(const Summary& own, int lanes) {
    const float pivot = __shfl_sync(0xffffffffu, own.mean, 0, lanes);
    const float distance = own.mean - pivot;
    float sums[] = {own.count, own.count * distance, own.squares + own.count * distance * distance};
    warp_sums(sums, lanes);
    return about_mean(sums[0], pivot, sums[1], sums[2]);
  }

 private:
  __device__ static float per(float sum, float count) { return sum * fast_reciprocal(fmaxf(count, 1.0f)); }

  // From the sums of the distances to a pivot, and of their squares. The pivot stands for about a 32nd of the
  // elements or more, so the subtraction cancels about five bits at the most.
  __device__ static Summary about_mean(float count, float pivot, float offset, float squares) {
    const float shift = per(offset, count);
    return {count, pivot + shift, squares - shift * offset};
  }
};

}  // namespace workbench::layer_norm
