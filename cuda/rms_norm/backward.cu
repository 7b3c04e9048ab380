// RMSNorm backward. With g = dy * weight and rstd = rsqrt(mean(x^2) + eps):
//
//     dx = rstd * (g - x * rstd^2 * mean(g * x))        dw = the sum over rows of dy * x * rstd
//
// A fixed number of blocks walk the rows. Each thread keeps the same columns throughout, so its part of dw
// adds up in registers; a short last launch adds the blocks' parts in a fixed order, with no atomics.
// rstd is computed again, since its sum rides along with that of g * x at no cost in memory traffic.
//
// Fused, x and dy are read once. Two-stage, an earlier launch leaves the two sums of each chunk, and both
// are read again. A row too wide for the registers of a cluster of two blocks always takes two stages.
#include "../common/column_sums.cuh"
#include "../common/straggler.cuh"
#include "scale.cuh"

namespace workbench {
namespace {

// With 16 elements a thread, the weight, dw, this row and the next all fit in the 128 registers that a
// block of this size allows each thread.
constexpr int kThreads = 512;

// weight + weight_offset for each of a thread's columns.
template <typename W, typename Share, int kSlots, int kSize>
__device__ __forceinline__ void load_factors(const Backward& args, const Share& share,
                                             float (&factor)[kSlots][kSize]) {
  const auto weight = share.load_weight(static_cast<const W*>(args.weight));
#pragma unroll
  for (int s = 0; s < kSlots; ++s) {
#pragma unroll
    for (int i = 0; i < Share::size(s); ++i) factor[s][i] = weight.slot[s][i] + args.weight_offset;
  }
}

// This thread's parts of sum(x^2) and sum(g * x).
template <typename Share, typename X, int kSlots, int kSize>
__device__ __forceinline__ void row_sums(const X& x, const X& dy, const float (&factor)[kSlots][kSize],
                                         float (&sums)[2]) {
#pragma unroll
  for (int s = 0; s < kSlots; ++s) {
#pragma unroll
    for (int i = 0; i < Share::size(s); ++i) {
      sums[0] = fmaf(x.slot[s][i], x.slot[s][i], sums[0]);
      sums[1] = fmaf(dy.slot[s][i] * factor[s][i], x.slot[s][i], sums[1]);
    }
  }
}

// The first of two stages. `chunk_sums` is [rows][2][chunks].
template <typename T, typename W, int kPacks, bool kRagged>
__global__ void __launch_bounds__(kThreads)
    sum_kernel(const Backward args, const Columns columns, int chunks, float* chunk_sums) {
  using Share = workbench::Share<T, kPacks, kRagged>;
  const int64_t row = int64_t{blockIdx.x / chunks} * blockDim.y + threadIdx.y;
  const int chunk = blockIdx.x % chunks;

  const Share share = Share::of_row(args, columns, row, chunk);
  const auto x = share.load(static_cast<const T*>(args.x) + row_offset(args.layout, row));
  const auto dy = share.load(static_cast<const T*>(args.dy) + row * args.width);
  float factor[Share::kSlots][Share::kSize], sums[2] = {};
  load_factors<W>(args, share, factor);
  row_sums<Share>(x, dy, factor, sums);
  group_sum(sums);
  if (threadIdx.x == 0 && row < args.rows) {
    chunk_sums[2 * row * chunks + chunk] = sums[0];
    chunk_sums[(2 * row + 1) * chunks + chunk] = sums[1];
  }
}

// Block (x, y) takes chunk x of every gridDim.y-th set of blockDim.y rows, and leaves row y of `dw_parts`.
// `chunk_sums` is null when fused, and then the chunks of a row are a cluster.
//
// The next row is always on its way into registers. The one after it is prefetched into the L2 cache by the
// blocks that are behind in the race, and with no race every block counts as the first. kRaces is a
// template argument because the mere presence of its code costs a short call 3%.
template <typename T, typename W, int kPacks, bool kRagged, bool kRaces>
__global__ void __launch_bounds__(kThreads, 1)
    backward_kernel(const Backward args, const Columns columns, const float* chunk_sums, float* dw_parts,
                    const Race race) {
  using Share = workbench::Share<T, kPacks, kRagged>;
  const int chunk = blockIdx.x, chunks = gridDim.x, step = gridDim.y * blockDim.y;
  const bool is_cluster = chunk_sums == nullptr && chunks > 1;
  if (is_cluster) Cluster<2>::open();

  // `step` is a multiple of the pack size if ragged, so all of this group's rows are cut like its first.
  int64_t row = blockIdx.y * blockDim.y + threadIdx.y;
  const Share own(columns, chunk, row * args.width);
  typename Share::template Values<T> next_x, next_dy;
  const auto fetch = [&](int64_t row) {
    const Share share = own.only_if(row < args.rows);
    next_x = share.load(static_cast<const T*>(args.x) + row_offset(args.layout, row));
    next_dy = share.load(static_cast<const T*>(args.dy) + row * args.width);
  };
  const auto prefetch = [&](int64_t row) {
    if (row >= args.rows) return;
    own.prefetch(static_cast<const T*>(args.x) + row_offset(args.layout, row));
    own.prefetch(static_cast<const T*>(args.dy) + row * args.width);
  };
  fetch(row);
  float factor[Share::kSlots][Share::kSize], dw[Share::kSlots][Share::kSize] = {};
  load_factors<W>(args, own, factor);

  StragglerDetector detector;
  // The condition is the same for the whole block, because the loop holds a barrier.
  for (int round = 0; row - threadIdx.y < args.rows; row += step, ++round) {
    const auto x = next_x, dy = next_dy;
    fetch(row + step);  // which keeps the memory busy while this row is computed
    if (kRaces) detector.draw(race, round);
    if (!kRaces && 0 > race.cutoff) prefetch(row + 2 * step);

    float sums[2] = {};
    if (chunk_sums == nullptr) {
      row_sums<Share>(x, dy, factor, sums);
      group_sum(sums, round % 2);
      if (is_cluster) cluster_sum(sums, chunk, chunks, round);
    } else if (row < args.rows) {
      sums[0] = chunk_sum(chunk_sums + 2 * row * chunks, chunks);
      sums[1] = chunk_sum(chunk_sums + (2 * row + 1) * chunks, chunks);
    }
    if (row >= args.rows) continue;
    if (kRaces && StragglerDetector::is_behind(round)) prefetch(row + 2 * step);
    const float rstd = inverse_rms(sums[0], columns.inverse_width, args.eps);
    const float slope = sums[1] * columns.inverse_width * rstd;  // mean(g * x * rstd)

    float dx[Share::kSlots][Share::kSize] = {};
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
#pragma unroll
      for (int i = 0; i < Share::size(s); ++i) {
        const float normed = x.slot[s][i] * rstd, g = dy.slot[s][i] * factor[s][i];
        dx[s][i] = rstd * fmaf(-normed, slope, g);
        dw[s][i] = fmaf(dy.slot[s][i], normed, dw[s][i]);
      }
    }
    if (args.dsummed != nullptr) {
      const auto dsummed = own.load(static_cast<const T*>(args.dsummed) + row * args.width);
#pragma unroll
      for (int s = 0; s < Share::kSlots; ++s) {
#pragma unroll
        for (int i = 0; i < Share::size(s); ++i) dx[s][i] += dsummed.slot[s][i];
      }
    }
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
      own.store(static_cast<T*>(args.dx) + row * args.width, s,
                make_pack<T>([&](int i) { return dx[s][i]; }));
    }
  }
  let_next_launch_start();
  if (dw_parts != nullptr) write_part(own, dw, args.width, dw_parts + int64_t{blockIdx.y} * args.width);
}

template <typename W>
__global__ void __launch_bounds__(kSumWarps* kWarpSize)
    weight_kernel(float* dw_parts, int parts, int width, W* dw) {
  await_earlier_launch();
  sum_parts(dw_parts, parts, width, dw);
}

}  // namespace

void rmsnorm_backward(const Backward& args, bool two_stage, const Device& device, Scratch& scratch) {
  const Columns columns = cut_columns(args);
  // Pairs of multiprocessors can always form clusters. Larger clusters would leave some idle.
  const int max_chunks = device.has_clusters() ? 2 : 1;
  // Wide fp32 rows take four packs a thread, unless two fill a pair of multiprocessors, which can then race.
  // A pair that is only partly filled has too little in flight: a tenth slower on an H200.
  const bool fills_pair =
      device.has_clusters() && ceil_div(columns.packs, 4 * kWarpSize) * kWarpSize == kThreads;
  const int packs = args.dtype == Dtype::fp32 && columns.packs > 2 * kThreads && !fills_pair ? 4 : 2;
  Plan plan = make_plan(columns, packs, kThreads, kThreads);
  two_stage |= plan.chunks > max_chunks;
  // A block with a single row would stand still at each barrier. Halves of two rows take turns instead.
  const bool halves =
      device.has_clusters() && !two_stage && plan.chunks * plan.groups == 1 && columns.edges == 0;
  if (halves) plan = make_plan(columns, packs, kThreads / 2, 0);
  const int resident = halves ? 2 : 1;  // blocks on one multiprocessor
  const int parts = count_parts(args, columns, plan, resident * device.multiprocessors);
  const int bytes_in_flight = resident * plan.groups * (columns.packs / plan.chunks) * 2 * 16;  // x and dy
  // A race needs the barrier of a sum over several warps, and a few registers.
  const bool can_race = !two_stage && plan.threads > kWarpSize && packs == 2;
  const Race race = plan_race(bytes_in_flight, parts * plan.chunks, args.rows / (parts * plan.groups),
                              can_race, device, scratch);
  float* const chunk_sums = two_stage ? scratch.floats(2 * args.rows * plan.chunks) : nullptr;
  float* const dw_parts = args.dw != nullptr ? scratch.floats(int64_t{parts} * args.width) : nullptr;
  const size_t staging = plan.groups > 1 ? sizeof(float) * plan.groups * args.width : 0;

  with_types(args, [&](auto t, auto w) {
    using T = decltype(t);
    using W = decltype(w);
    with_one_of<2, 4>(plan.packs, [&](auto count) {
      with_one_of<false, true>(is_ragged(args, {args.dy, args.dsummed}), [&](auto ragged) {
        constexpr int kPacks = sizeof(T) == 4 ? decltype(count)::value : 2;
        if (two_stage) {
          const dim3 grid(ceil_div(args.rows, plan.groups) * plan.chunks);
          sum_kernel<T, W, kPacks, ragged()>
              <<<grid, plan.block(), 0, device.stream>>>(args, columns, plan.chunks, chunk_sums);
        }
        const auto kernel = race.tickets != nullptr ? backward_kernel<T, W, 2, ragged(), true>
                                                    : backward_kernel<T, W, kPacks, ragged(), false>;
        launch_clusters(kernel, dim3(plan.chunks, parts), plan.block(), two_stage ? 1 : plan.chunks, staging,
                        device.stream, args, columns, chunk_sums, dw_parts, race);
      });
    });
    if (dw_parts != nullptr) {
      launch_dependent(weight_kernel<W>, ceil_div(args.width, kWarpSize), block_for_parts(parts),
                       device.has_clusters(), device.stream, dw_parts, parts, args.width,
                       static_cast<W*>(args.dw));
    }
  });
}

}  // namespace workbench
