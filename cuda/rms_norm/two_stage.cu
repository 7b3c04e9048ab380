// Two-stage RMSNorm: one launch sums the squares of each chunk of each row, and a second one normalises.
//
// No block waits for another, so a row can be spread over the whole GPU. The price is a second read of x,
// which is cheap only while x fits in the L2 cache. For all but a few very wide rows see fused.cu.
#include "../common/plan.cuh"
#include "forward.cuh"

namespace workbench {
namespace {

// The first stage has large chunks, since every warp of the second adds up all of a row's sums.
constexpr int kSumPacks = 4, kSumThreads = 512;
constexpr int kPacks = 2, kThreads = 256;

template <typename T, bool kRagged>
__global__ void __launch_bounds__(kSumThreads)
    sum_kernel(const Forward args, const Columns columns, int chunks, float* sums) {
  let_next_launch_start();
  const int64_t row = int64_t{blockIdx.x / chunks} * blockDim.y + threadIdx.y;
  const int chunk = blockIdx.x % chunks;

  const auto share = Share<T, kSumPacks, kRagged>::of_row(args, columns, row, chunk);
  float sum[] = {sum_squares(read_input(args, share, row).slot)};
  group_sum(sum);
  if (threadIdx.x == 0 && row < args.rows) sums[row * chunks + chunk] = sum[0];
}

// Each row has `count` sums. The first blocks start while sum_kernel still runs, and load what they can.
template <typename T, typename W, bool kRagged>
__global__ void __launch_bounds__(kThreads)
    normalize_kernel(const Forward args, const Columns columns, int chunks, const float* sums, int count) {
  // Backwards, because the rows that sum_kernel read last are still in the L2 cache.
  const unsigned block = gridDim.x - 1 - blockIdx.x;
  const int64_t row = int64_t{block / chunks} * blockDim.y + threadIdx.y;

  const auto share = Share<T, kPacks, kRagged>::of_row(args, columns, row, block % chunks);
  if (args.residual != nullptr) await_earlier_launch();  // which writes what is read next
  const auto x = read_again(args, share, row);
  const auto weight = share.load_weight(static_cast<const W*>(args.weight));
  await_earlier_launch();
  const float sum = row < args.rows ? chunk_sum(sums + row * count, count) : 0.0f;
  write_output<Cache::evict>(args, share, row, x, weight, inverse_rms(sum, columns.inverse_width, args.eps));
}

}  // namespace

void rmsnorm_two_stage(const Forward& args, const Device& device, Scratch& scratch) {
  const Columns columns = cut_columns(args);
  const Plan first = make_plan(columns, kSumPacks, kSumThreads, kThreads);
  const Plan second = make_plan(columns, kPacks, kThreads, kThreads);
  const auto grid = [&](const Plan& plan) { return dim3(ceil_div(args.rows, plan.groups) * plan.chunks); };
  float* const sums = scratch.floats(args.rows * first.chunks);
  with_types(args, [&](auto t, auto w) {
    using T = decltype(t);
    using W = decltype(w);
    with_one_of<false, true>(is_ragged(args, {args.residual}), [&](auto ragged) {
      sum_kernel<T, ragged()>
          <<<grid(first), first.block(), 0, device.stream>>>(args, columns, first.chunks, sums);
      launch_dependent(normalize_kernel<T, W, ragged()>, grid(second), second.block(), device.has_clusters(),
                       device.stream, args, columns, second.chunks, sums, first.chunks);
    });
  });
}

}  // namespace workbench
