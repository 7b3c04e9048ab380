// Fused RMSNorm for calls of the commonest kind: contiguous aligned rows, and a weight of their type.
//
// A small call takes a microsecond or a few, and a kernel starts with cold caches for its own arguments and
// instructions. So here the arguments are few enough for one line of the constant cache, and the block's size
// is a constant, as in Triton, which leaves almost no branches. The additions are those of fused.cu,
// in its order: a row has the same bits from either.
#include "fused.cuh"

namespace workbench {
namespace {

// kThreads is 0 for a size that has no instance of its own.
//
// Decoding has so few rows that most multiprocessors would idle. Then kParts blocks each sum the whole row,
// and each loads the weight for one part of it and writes that part.
template <typename T, int kThreads, int kPacks, int kParts, bool kAdds>
__global__ void __launch_bounds__(kThreads ? kThreads : kMaxThreads,
                                  kMaxThreads / (kThreads ? kThreads : kMaxThreads))
    plain_kernel(const T* x, const T* weight, T* y, int packs, float inverse_width, float eps,
                 float weight_offset, bool round_first, const T* residual, T* summed) {
  __builtin_assume(weight != nullptr);
  const Group group{kThreads ? kThreads : static_cast<int>(blockDim.x), 0};
  const int start = blockIdx.x * packs * kPackSize<T>;
  const Share<T, kPacks, false> whole({packs}, 0, 0, group.threads);
  const Share<T, kPacks / kParts, false> part({packs}, kParts > 1 ? blockIdx.y : 0, 0, group.threads);

  const auto read = [&](const auto& share) {
    auto values = share.load(x + start);
    if constexpr (kAdds) {
      const auto more = share.load(residual + start);
#pragma unroll
      for (int s = 0; s < share.kSlots; ++s) values.slot[s] = add_packs(values.slot[s], more.slot[s]);
    }
    return values;
  };
  const auto values = read(whole);
  const auto own = [&] {
    if constexpr (kParts > 1) {
      return read(part);
    } else {
      return values;
    }
  }();
  const auto factor = part.load_weight(weight);
  if constexpr (kAdds) {
#pragma unroll
    for (int s = 0; s < part.kSlots; ++s) part.store(summed + start, s, own.slot[s]);
  }

  float sum[] = {sum_squares(values.slot)};
  group_sum(sum, 0, group);
  const float rstd = inverse_rms(sum[0], inverse_width, eps);

  write_share(y + start, part, own, rstd, factor, weight_offset, round_first);
}

template <typename T, int kThreads, int kPacks, int kParts>
void launch(const Forward& args, const Columns& columns, const Plan& plan, const Device& device) {
  const auto kernel = args.residual != nullptr ? plain_kernel<T, kThreads, kPacks, kParts, true>
                                               : plain_kernel<T, kThreads, kPacks, kParts, false>;
  kernel<<<dim3(args.rows, kParts), plan.threads, 0, device.stream>>>(
      static_cast<const T*>(args.x), static_cast<const T*>(args.weight), static_cast<T*>(args.y),
      columns.packs, columns.inverse_width, args.eps, args.weight_offset, args.round_first,
      static_cast<const T*>(args.residual), static_cast<T*>(args.summed));
}

}  // namespace

bool launch_plain(const Forward& args, const Columns& columns, const Plan& plan, const Device& device) {
  const bool has_own_weight = args.weight != nullptr && args.fp32_weight == (args.dtype == Dtype::fp32);
  if (!is_contiguous(args) || !has_own_weight || is_ragged(args, {args.residual})) return false;
  // With more blocks than can run at once, their starts are hidden, and the general kernel is as fast.
  const bool is_small = args.rows * plan.threads <= device.multiprocessors * kMaxThreads;
  // Not so with a residual, where this one stays 1% ahead for as long as its 32-bit offsets reach.
  const bool adds = args.residual != nullptr && args.rows * args.width <= INT32_MAX;
  if (!(is_small || adds) || plan.chunks > 1 || plan.threads <= kWarpSize) return false;

  // Each part reads the whole row, so parts pay only while the memory system has little else to do.
  int parts = 1;
  if (args.rows * 2 <= device.multiprocessors) parts = 2;
  if (args.rows * 16 <= device.multiprocessors) parts = 4;
  // In place, one part would overwrite what another has yet to read.
  if (args.y == args.x || (args.residual != nullptr && args.summed == args.residual)) parts = 1;
  const bool has_instance = plan.threads <= 512 && (plan.threads & (plan.threads - 1)) == 0;
  with_type(args.dtype, [&](auto t) {
    using T = decltype(t);
    if (plan.packs == 2) return launch<T, 64, 2, 1>(args, columns, plan, device);
    with_one_of<0, 64, 128, 256, 512>(has_instance ? plan.threads : 0, [&](auto threads) {
      with_one_of<1, 2, 4>(parts, [&](auto split) {
        launch<T, decltype(threads)::value, 4, split()>(args, columns, plan, device);
      });
    });
  });
  return true;
}

}  // namespace workbench
