// A row op in one launch, for rows that registers cannot hold.
//
// The blocks of a row, a cluster if the card has them, take its chunks in turn. Each has its first few
// copied straight into shared memory, all at once and through no register, and reads only the rest twice.
#pragma once

#include "copies.cuh"
#include "row_op.cuh"

namespace workbench {

// A block's chunks in shared memory. A thread reads back only what it wrote, so this needs no barrier.
template <typename Op, int kPacks, bool kRagged>
class Stash {
  using T = typename Op::Element;
  using Share = workbench::Share<T, kPacks, kRagged>;

 public:
  static constexpr int kPacksInTurn = kPacks * (1 + Op::kReadsDy);  // of each thread

  __device__ static void put(const RowOperands& args, const Share& share, int64_t row, int turn) {
    put_input(share, x_row<T>(args, row), place(turn, 0));
    if constexpr (Op::kReadsDy) put_input(share, dy_row<T>(args, row), place(turn, kPacks));
  }

  // A row's edges are too narrow for such copies. They are read again.
  __device__ static Inputs<Share> get(const RowOperands& args, const Share& share, int64_t row, int turn) {
    Inputs<Share> inputs{get_input(share, x_row<T>(args, row), place(turn, 0))};
    if constexpr (Op::kReadsDy) inputs.dy = get_input(share, dy_row<T>(args, row), place(turn, kPacks));
    return inputs;
  }

 private:
  __device__ static uint4* place(int turn, int pack) {
    // Off a 128-byte boundary, the copies make the whole kernel 6% slower.
    extern __shared__ __align__(128) uint4 stash[];
    return stash + (turn * kPacksInTurn + pack) * blockDim.x + threadIdx.x;
  }

  __device__ static void put_input(const Share& share, const T* row, uint4* first) {
#pragma unroll
    for (int s = 0; s < kPacks; ++s) {
      if (!share.has(s)) continue;
      const T* const source = row + share.column(s);
      if (!kRagged || is_aligned(source)) {
        copy_async(first + s * blockDim.x, source);
      } else {
        store_pack(reinterpret_cast<T*>(first + s * blockDim.x), gather_pack<Share::kSize>(source));
      }
    }
  }

  __device__ static auto get_input(const Share& share, const T* row, const uint4* first) {
    typename Share::template Values<T> values{};
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
      if (!share.has(s)) continue;
      values.slot[s] = s < kPacks
                           ? load_pack<Share::kSize>(reinterpret_cast<const T*>(first + s * blockDim.x))
                           : gather_pack<Share::kSize, 1>(row + share.column(s));
    }
    return values;
  }
};

// Each of a row's `blocks` blocks takes `turns` chunks, and keeps `stashed` of them.
template <typename Op, int kPacks, bool kRagged>
__global__ void __launch_bounds__(kMaxThreads)
    streaming_kernel(const typename Op::Args args, const Columns columns, int blocks, int turns,
                     int stashed) {
  using Share = workbench::Share<typename Op::Element, kPacks, kRagged>;
  using Stash = workbench::Stash<Op, kPacks, kRagged>;
  const Place place = Place::of_block(blockIdx.x, blocks);
  const auto share_of = [&](int turn) {
    return Share(columns, turn * blocks + place.rank, place.row * args.width);
  };
  if (blocks > 1) ClusterOf<typename Op::Summary>::open();

#pragma unroll 1
  for (int turn = 0; turn < stashed; ++turn) Stash::put(args, share_of(turn), place.row, turn);
  Op op(args, place.row);

  auto total = op.empty();
#pragma unroll 1
  for (int turn = turns - 1; turn >= 0; --turn) {
    const Share share = share_of(turn);
    if (turn == stashed - 1) await_copies();
    const auto inputs =
        turn < stashed ? Stash::get(args, share, place.row, turn) : read_inputs<Op>(args, share, place.row);
    total = op.merge(total, op.summarize(share, inputs));
  }
  total = group_merge(op, total);
  if (blocks > 1) total = cluster_merge(op, total, place.rank, blocks);
  op.conclude(total);

  // First the chunks that were read last, as they are the likeliest to be in the L2 cache still.
#pragma unroll 1
  for (int step = 0; step < turns; ++step) {
    const int turn = step + stashed < turns ? step + stashed : step + stashed - turns;
    const Share share = share_of(turn);
    const auto inputs = turn < stashed ? Stash::get(args, share, place.row, turn)
                                       : read_inputs<Op, Cache::evict>(args, share, place.row);
    write_results<Cache::evict>(args, op, share, place.row, inputs,
                                [&](int s) { return op.load_parameters(share, s); });
  }
  if (place.leads(args)) op.write_row();
}

// A block may use `stash_bytes` of shared memory.
template <typename Op, int kPacks, bool kRagged>
void launch_streaming(const typename Op::Args& args, const Columns& columns, const Walk& walk,
                      int stash_bytes, const Device& device) {
  const int turn_bytes = Stash<Op, kPacks, kRagged>::kPacksInTurn * walk.threads * 16;
  const int stashed = std::min(walk.turns, stash_bytes / turn_bytes);
  launch_clusters(streaming_kernel<Op, kPacks, kRagged>, args.rows * walk.blocks, walk.threads, walk.blocks,
                  stashed * turn_bytes, device.stream, args, columns, walk.blocks, walk.turns, stashed);
}

}  // namespace workbench
