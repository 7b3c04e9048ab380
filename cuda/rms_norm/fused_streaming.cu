// Fused RMSNorm for rows that registers cannot hold, and that fused_spread.cu does not take.
//
// The blocks of a row, a cluster if the card has them, take its chunks in turn. Each keeps its last chunk in
// registers and its first few in shared memory, and reads only the rest twice.
#include "fused.cuh"

namespace workbench {
namespace {

constexpr int kPacks = 4;

template <typename T, typename W, bool kRagged>
__global__ void __launch_bounds__(kMaxThreads, 1)
    streaming_kernel(const Forward args, const Columns columns, int chunks, int blocks, int stashed) {
  using Share = workbench::Share<T, kPacks, kRagged>;
  extern __shared__ uint4 stash[];  // a thread reads back only what it wrote, so this needs no barrier
  const auto place = [&](int turn, int s) {
    return reinterpret_cast<T*>(stash + (turn * Share::kSlots + s) * blockDim.x + threadIdx.x);
  };
  const int rank = blockIdx.x % blocks, turns = (chunks + blocks - 1) / blocks;
  const int64_t row = blockIdx.x / blocks;
  if (blocks > 1) Cluster<1>::open();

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
  if (blocks > 1) cluster_sum(sum, rank, blocks);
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
    write_output<Cache::evict>(args, share, row, x, share.load_weight(static_cast<const W*>(args.weight)),
                               rstd);
  }
}

}  // namespace

void launch_streaming(const Forward& args, const Columns& columns, const Device& device) {
  const Plan plan = make_plan(columns, kPacks, kMaxThreads, 0);
  // These blocks fill a multiprocessor each, and too few clusters of 16 such can run at once.
  const int blocks = std::min(device.max_cluster, kPortableClusterSize);
  with_types(args, [&](auto t, auto w) {
    with_one_of<false, true>(is_ragged(args, {args.residual}), [&](auto ragged) {
      const int chunk_bytes = (kPacks + ragged()) * plan.threads * 16;
      const int spare_bytes = device.shared_bytes - 2048;
      const int turns = ceil_div(plan.chunks, blocks);
      const int stashed = std::min(turns - 1, spare_bytes / chunk_bytes);
      launch_clusters(streaming_kernel<decltype(t), decltype(w), ragged()>, args.rows * blocks, plan.block(),
                      blocks, stashed * chunk_bytes, device.stream, args, columns, plan.chunks, blocks,
                      stashed);
    });
  });
}

}  // namespace workbench
