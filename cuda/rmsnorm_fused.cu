// Fused RMSNorm: y = x * rsqrt(mean(x^2) + eps) * weight, in one launch.
//
// The threads that own a row hold it in registers from the sum to the store, so x crosses the memory bus
// once. The owner is part of a warp, a block or a cluster of blocks, as the width demands. A few very wide
// rows leave it too few blocks: rmsnorm_two_stage.cu is for those.
#include "forward.cuh"
#include "plan.cuh"

namespace workbench {
namespace {

// A block takes blockDim.y rows, or `blocks` blocks form a cluster and take a chunk of one row each.
//
// kPlain tells the compiler that no option is in use. Where all rows are in flight at once, arithmetic does
// not overlap with loading, and every instruction shows in the time.
template <typename T, typename W, int kPacks, bool kRagged, bool kPlain>
__global__ void __launch_bounds__(kMaxThreads, 1)
    fused_kernel(Forward args, const Columns columns, int blocks) {
  if (kPlain) args.layout.inner_size = 0, args.weight_offset = kNoOffset, blocks = 1;
  if (kPlain || kPacks > 4) args.residual = nullptr;
  const int chunk = blocks > 1 ? blockIdx.x % blocks : 0;
  const int64_t row = blocks > 1 ? blockIdx.x / blocks : int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (blocks > 1) ClusterSum<1>::open();

  constexpr bool kRoomForWeight = !kRagged && kPacks <= 4;
  const auto share = Share<T, kPacks, kRagged>::of_row(args, columns, row, chunk);
  auto x = read_input(args, share, row);
  const auto weight = share.only_if(kRoomForWeight).load_weight(static_cast<const W*>(args.weight));

  float sum[] = {sum_squares(x.slot)};
  group_sum(sum);
  if (blocks > 1) ClusterSum<1>::sum(sum, chunk, blocks);
  const float rstd = inverse_rms(sum[0], columns.inverse_width, args.eps);

  if constexpr (kRoomForWeight) {
    if (kPacks > 2) keep_packed(x.slot);
    write_output(args, share, row, x, weight, rstd);
  } else {
    load_weight_and_write<W>(args, share, row, x, rstd);
  }
}

// Decoding has so few rows that most multiprocessors idle, and all that counts is the time from the launch
// to the last store. So kPacks blocks each sum the whole row, and each writes one part of it. The arguments
// fit in one line of the constant cache.
//
// The additions are fused_kernel's, in its order: a row has the same bits from either kernel.
template <typename T, typename W, int kPacks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    decoding_kernel(const T* x, const W* weight, T* y, int packs, float inverse_width, float eps,
                    float weight_offset, bool round_first) {
  const int start = blockIdx.x * packs * kPackSize<T>;
  const Share<T, kPacks, false> whole({packs}, 0);
  const Share<T, 1, false> part({packs}, blockIdx.y);

  const auto all = whole.load(x + start);
  const auto own = part.load(x + start, 0);
  const auto factor = part.load_weight(weight, 0);
  const float rstd = inverse_rms(group_sum(sum_squares(all.slot)), inverse_width, eps);
  part.store(y + start, 0, normalize(own, rstd, factor, weight_offset, round_first));
}

// For a row that its blocks' registers cannot hold. They take its chunks in turn. Each keeps its last chunk
// in registers and its first `stashed` ones in shared memory, and reads the rest twice.
template <typename T, typename W, int kPacks, bool kRagged>
__global__ void __launch_bounds__(kMaxThreads, 1)
    streaming_kernel(const Forward args, const Columns columns, int chunks, int blocks, int stashed) {
  using Share = workbench::Share<T, kPacks, kRagged>;
  extern __shared__ uint4 stash[];  // a thread reads back only what it wrote, so this needs no barrier
  const auto place = [&](int turn, int s) {
    return reinterpret_cast<T*>(stash + (turn * Share::kSlots + s) * blockDim.x + threadIdx.x);
  };
  const int rank = blockIdx.x % blocks, turns = (chunks + blocks - 1) / blocks;
  const int64_t row = blockIdx.x / blocks;
  if (blocks > 1) ClusterSum<1>::open();

  typename Share::template Values<T> x;
  float sum[] = {0.0f};
  for (int turn = 0; turn < turns; ++turn) {
    x = read_input(args, Share::of_row(args, columns, row, turn * blocks + rank), row);
    sum[0] += sum_squares(x.slot);
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
      if (turn < stashed) store_pack(place(turn, s), x.slot[s]);
    }
  }
  group_sum(sum);
  if (blocks > 1) ClusterSum<1>::sum(sum, rank, blocks);
  const float rstd = inverse_rms(sum[0], columns.inverse_width, args.eps);

  // Backwards, because the chunks read last are the likeliest to be in the L2 cache still.
  for (int turn = turns - 1; turn >= 0; --turn) {
    const Share share = Share::of_row(args, columns, row, turn * blocks + rank);
    if (turn < stashed) {
#pragma unroll
      for (int s = 0; s < Share::kSlots; ++s) x.slot[s] = load_pack<Share::kSize>(place(turn, s));
    } else if (turn < turns - 1) {
      x = read_again(args, share, row);
    }
    write_output(args, share, row, x, share.load_weight(static_cast<const W*>(args.weight)), rstd);
  }
}

// The plan depends on the width and never on the number of rows, so neither do a row's bits.
Plan plan_fused(const Columns& columns, bool has_clusters, bool can_hold_more) {
  if (columns.packs <= 512) return make_plan(columns, 2, 256, 128);
  if (columns.packs <= 2048 || !has_clusters) return make_plan(columns, 4, kMaxThreads, 0);
  // Small blocks, as several then share a multiprocessor, and one can load while another waits for its sum.
  if (columns.packs <= kMaxClusterSize * 4 * 256) return make_plan(columns, 4, 256, 0);
  if (columns.packs <= kMaxClusterSize * 8 * 512 && can_hold_more) return make_plan(columns, 8, 512, 0);
  return make_plan(columns, 4, kMaxThreads, 0);
}

template <typename T, typename W, bool kRagged>
void launch_streaming(const Forward& args, const Columns& columns, const Plan& plan, const Device& device) {
  const int blocks = device.has_clusters ? 8 : 1, chunk_bytes = (4 + kRagged) * plan.threads * 16;
  const int stashed = std::min(ceil_div(plan.chunks, blocks) - 1, (device.shared_bytes - 2048) / chunk_bytes);
  launch_clusters(streaming_kernel<T, W, 4, kRagged>, args.rows * blocks, plan.block(), blocks,
                  stashed * chunk_bytes, device.stream, args, columns, plan.chunks, blocks, stashed);
}

template <typename T, typename W, bool kRagged>
void launch(const Forward& args, const Device& device) {
  const Columns columns = cut_columns(args);
  const Plan plan = plan_fused(columns, device.has_clusters, !kRagged && args.residual == nullptr);
  if (plan.chunks > (device.has_clusters ? kMaxClusterSize : 1)) {
    return launch_streaming<T, W, kRagged>(args, columns, plan, device);
  }
  const bool is_simple = plan.chunks == 1 && args.residual == nullptr && args.layout.inner_size == 0;
  const bool is_decoding = is_simple && !kRagged && args.layout.inner_stride == args.width &&
                           plan.threads >= kWarpSize && args.rows * plan.packs <= device.multiprocessors;
  const auto run = [&](auto kernel) {
    const dim3 grid(ceil_div(args.rows, plan.groups) * plan.chunks);
    launch_clusters(kernel, grid, plan.block(), plan.chunks, 0, device.stream, args, columns, plan.chunks);
  };
  if (plan.packs == 8) run(fused_kernel<T, W, 8, false, false>);
  with_one_of<2, 4>(plan.packs, [&](auto packs) {
    if (is_decoding) {
      decoding_kernel<T, W, packs()><<<dim3(args.rows, packs()), plan.threads, 0, device.stream>>>(
          static_cast<const T*>(args.x), static_cast<const W*>(args.weight), static_cast<T*>(args.y),
          columns.packs, columns.inverse_width, args.eps, args.weight_offset, args.round_first);
    } else if (is_simple && args.weight_offset == 0) {
      run(fused_kernel<T, W, packs(), kRagged, true>);
    } else {
      run(fused_kernel<T, W, packs(), kRagged, false>);
    }
  });
}

}  // namespace

void rmsnorm_fused(const Forward& args, const Device& device) {
  with_types(args, [&](auto t, auto w) {
    using T = decltype(t);
    using W = decltype(w);
    is_ragged(args, {args.residual}) ? launch<T, W, true>(args, device) : launch<T, W, false>(args, device);
  });
}

}  // namespace workbench
