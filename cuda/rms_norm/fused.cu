// Fused RMSNorm: y = x * rsqrt(mean(x^2) + eps) * weight, in one launch.
//
// The threads that own a row hold it in registers from the sum to the store, so x crosses the memory bus
// once. The owner is part of a warp, a block or a cluster of blocks, as the width demands. For still wider
// rows see fused_spread.cu.
#include "fused.cuh"

#include "../common/ahead.cuh"

namespace workbench {
namespace {

// A block takes blockDim.y rows, or `blocks` blocks form a cluster and take a chunk of one row each.
//
// kSimple tells the compiler that no option is in use, which frees registers for a ragged row's weight.
template <typename T, typename W, int kPacks, bool kRagged, bool kSimple>
__global__ void __launch_bounds__(kMaxThreads, 1)
    fused_kernel(Forward args, const Columns columns, int blocks, const Ahead ahead) {
  if (kSimple) args.layout.inner_size = 0, args.weight_offset = kNoOffset, blocks = 1;
  if (kSimple || kPacks > 4) args.residual = nullptr;
  const int chunk = blocks > 1 ? blockIdx.x % blocks : 0;
  const int64_t row = blocks > 1 ? blockIdx.x / blocks : int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (blocks > 1) Cluster<1>::open();

  constexpr bool kRoomForWeight = kSimple || (!kRagged && kPacks <= 4);
  const auto share = Share<T, kPacks, kRagged>::of_row(args, columns, row, chunk);
  auto x = read_input(args, share, row);
  typename decltype(share)::template Values<W> weight;
#pragma unroll
  for (int s = 0; s < kRoomForWeight * share.kSlots; ++s) {
    weight.slot[s] = share.template load_parameter<false>(static_cast<const W*>(args.weight), s);
  }
  ahead.prefetch(args.x);

  float sum[] = {sum_squares(x.slot)};
  group_sum(sum);
  if (blocks > 1) cluster_sum(sum, chunk, blocks);
  const float rstd = inverse_rms(sum[0], columns.inverse_width, args.eps);

  if constexpr (kRoomForWeight) {
    if (kPacks > 2) keep_packed(x.slot);
    write_output(args, share, row, x, weight, rstd);
  } else {
    load_weight_and_write<W>(args, share, row, x, rstd);
  }
}

// The plan depends on the width and never on the number of rows, so neither do a row's bits.
Plan plan_fused(const Columns& columns, const Device& device, bool can_hold_more) {
  if (columns.edges && columns.packs <= 512) {
    // A ragged row pays for shifting the weight even in the slots that it leaves empty.
    const Plan three = make_plan(columns, 3, kMaxThreads, 64);
    const Plan other = make_plan(columns, columns.packs <= 256 ? 2 : 4, kMaxThreads, 128);
    return 3 * three.threads <= other.packs * other.threads ? three : other;
  }
  if (columns.packs <= 128) return make_plan(columns, 2, 128, 128);
  if (columns.packs <= (columns.edges ? 4096 : 2048) || !device.has_clusters()) {
    return make_plan(columns, 4, kMaxThreads, 128);
  }
  // Small blocks, as several then share a multiprocessor, and one can load while another waits for its sum.
  if (columns.packs <= device.max_cluster * 4 * 256) return make_plan(columns, 4, 256, 0);
  if (columns.packs <= device.max_cluster * 8 * 512 && can_hold_more) return make_plan(columns, 8, 512, 0);
  return make_plan(columns, 4, kMaxThreads, 0);
}

}  // namespace

void rmsnorm_fused(const Forward& args, const Device& device, Scratch& scratch) {
  const Columns columns = cut_columns(args);
  const bool ragged = is_ragged(args, {args.residual});
  const Plan plan = plan_fused(columns, device, !ragged && args.residual == nullptr);
  if (plan.chunks > device.max_cluster) {
    if (!launch_spread(args, columns, device, scratch)) launch_streaming(args, columns, device);
    return;
  }
  if (launch_plain(args, columns, plan, device)) return;

  const bool simple =
      plan.chunks == 1 && args.residual == nullptr && args.layout.inner_size == 0 && args.weight_offset == 0;
  const auto launch = [&](auto kernel) {
    const dim3 grid(ceil_div(args.rows, plan.groups) * plan.chunks);
    const Ahead ahead = plan_ahead(args, grid.x, args.residual != nullptr, device);
    launch_clusters(kernel, grid, plan.block(), plan.chunks, 0, device.stream, args, columns, plan.chunks,
                    ahead);
  };
  with_types(args, [&](auto t, auto w) {
    using T = decltype(t);
    using W = decltype(w);
    if (plan.packs == 8) return launch(fused_kernel<T, W, 8, false, false>);
    if (plan.packs == 3)
      return launch(simple ? fused_kernel<T, W, 3, true, true> : fused_kernel<T, W, 3, true, false>);
    with_one_of<2, 4>(plan.packs, [&](auto packs) {
      with_one_of<false, true>(ragged, [&](auto edges) {
        constexpr int kPacks = decltype(packs)::value;
        launch(simple ? fused_kernel<T, W, kPacks, edges(), true>
                      : fused_kernel<T, W, kPacks, edges(), false>);
      });
    });
  });
}

}  // namespace workbench
