// The three steps of the forward op on one thread's share of a row: read, square, write.
#pragma once

#include "scale.cuh"

namespace workbench {

// Step 1: read x. With a residual, add it, write the sum, and go on with the sum as it was rounded.
template <typename Share, typename T = typename Share::Element>
__device__ __forceinline__ auto read_input(const Forward& args, const Share& share, int64_t row) {
  auto x = share.load(static_cast<const T*>(args.x) + row_offset(args.layout, row));
  if (args.residual != nullptr) {
    const auto residual = share.load(static_cast<const T*>(args.residual) + row * args.width);
#pragma unroll
    for (int s = 0; s < share.kSlots; ++s) {
      x.slot[s] = add_packs(x.slot[s], residual.slot[s]);
      share.store(static_cast<T*>(args.summed) + row * args.width, s, x.slot[s]);
    }
  }
  return x;
}

// What read_input returned, for a kernel that could not keep it.
template <typename Share, typename T = typename Share::Element>
__device__ __forceinline__ auto read_again(const Forward& args, const Share& share, int64_t row) {
  return share.template load<Cache::evict>(
      args.residual != nullptr ? static_cast<const T*>(args.summed) + row * args.width
                               : static_cast<const T*>(args.x) + row_offset(args.layout, row));
}

// Step 2: this thread's part of the sum of squares. Each pack has its own chain of additions, so that
// the chains overlap.
template <typename T, int kSlots>
__device__ __forceinline__ float sum_squares(const Pack<T> (&x)[kSlots]) {
  float total = 0.0f;
#pragma unroll
  for (int s = 0; s < kSlots; ++s) {
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < kPackSize<T>; ++i) sum = fmaf(x[s][i], x[s][i], sum);
    total = s == 0 ? sum : total + sum;
  }
  return total;
}

// Step 3: y = x * rstd * weight, for one pack.
template <typename T, typename Weight>
__device__ __forceinline__ Pack<T> normalize(const Pack<T>& x, float rstd, const Weight& weight,
                                             float weight_offset, bool round_first) {
  float normed[kPackSize<T>];
#pragma unroll
  for (int i = 0; i < kPackSize<T>; ++i) normed[i] = x[i] * rstd;
  if (sizeof(T) == 2 && round_first) {
    const Pack<T> rounded = make_pack<T>([&](int i) { return normed[i]; });
#pragma unroll
    for (int i = 0; i < kPackSize<T>; ++i) normed[i] = rounded[i];
  }
  return make_pack<T>([&](int i) { return normed[i] * (weight[i] + weight_offset); });
}

// Writes a thread's share of one row, given a weight that was loaded together with x to hide its latency.
template <Cache kCache = Cache::keep, typename T, typename Share, typename X, typename Weight>
__device__ __forceinline__ void write_share(T* y_row, const Share& share, const X& x, float rstd,
                                            const Weight& weight, float weight_offset, bool round_first) {
  const auto write = [&](bool rounds) {
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
      share.template store<kCache>(y_row, s,
                                   normalize(x.slot[s], rstd, weight.slot[s], weight_offset, rounds));
    }
  };
  // One branch for the row. In each pack it would become instructions that are issued and then skipped.
  sizeof(T) == 2 && round_first ? write(true) : write(false);
}

template <Cache kCache = Cache::keep, typename Share, typename X, typename Weight>
__device__ __forceinline__ void write_output(const Forward& args, const Share& share, int64_t row, const X& x,
                                             const Weight& weight, float rstd) {
  write_share<kCache>(static_cast<typename Share::Element*>(args.y) + row * args.width, share, x, rstd,
                      weight, args.weight_offset, args.round_first);
}

// For kernels with no registers to spare: the weight is loaded only a few packs ahead of its use.
template <typename W, typename Share, typename X, typename T = typename Share::Element>
__device__ __forceinline__ void load_weight_and_write(const Forward& args, const Share& share, int64_t row,
                                                      X& x, float rstd) {
  constexpr int kAhead = Share::kSlots > 5 ? 4 : 2;
  const W* const source = static_cast<const W*>(args.weight);
  keep_packed(x.slot);
  Pack<W, kPackSize<T>> weight[Share::kSlots];
#pragma unroll
  for (int s = 0; s < kAhead; ++s) weight[s] = share.load_weight(source, s);
#pragma unroll
  for (int s = 0; s < share.kSlots; ++s) {
    const auto y = normalize(x.slot[s], rstd, weight[s], args.weight_offset, args.round_first);
    if (s + kAhead < share.kSlots) weight[s + kAhead] = share.load_weight(source, s + kAhead);
    share.store(static_cast<T*>(args.y) + row * args.width, s, y);
  }
}

}  // namespace workbench
