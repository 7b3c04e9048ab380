// Fused RMSNorm for aligned rows that no cluster can hold: a team of blocks, up to the whole GPU, shares
// each.
//
// If the team read a row, agreed on its sum and then wrote it, the memory would idle between the two. So in
// each turn a block starts to load one row, sums an earlier one and writes a still earlier one. Its chunks of
// them wait in shared memory. It keeps the same columns throughout, and so loads the weight just once.
#include "../common/board.cuh"
#include "../common/copies.cuh"
#include "fused.cuh"

namespace workbench {
namespace {

constexpr int kPacks = 2;
constexpr int kAhead = 1;  // turns from a row's load to its sum
constexpr int kLag = 2;    // and from there to its store, in which the other blocks' sums arrive
constexpr int kHeld = kAhead + kLag + 1;

// A block's chunks of kHeld rows. A thread reads back only what it wrote, so this needs no barrier.
template <typename T>
struct Ring {
  using Share = workbench::Share<T, kPacks, false>;

  __device__ static void put(const Share& share, const T* row, int turn) {
#pragma unroll
    for (int s = 0; s < kPacks; ++s) {
      if (share.has(s)) copy_async<Cache::evict>(place(turn, s), row + share.column(s));
    }
    end_batch_of_copies();
  }

  __device__ static auto get(const Share& share, int turn) {
    typename Share::template Values<T> x{};
#pragma unroll
    for (int s = 0; s < kPacks; ++s) {
      if (share.has(s)) x.slot[s] = load_pack<Share::kSize>(place(turn, s));
    }
    return x;
  }

  __device__ static T* place(unsigned turn, int s) {
    extern __shared__ __align__(128) uint4 ring[];
    return reinterpret_cast<T*>(ring + (turn % kHeld * kPacks + s) * blockDim.x + threadIdx.x);
  }
};

template <typename T, typename W>
__global__ void __launch_bounds__(kMaxThreads, 1)
    spread_kernel(const Forward args, const Columns columns, const Board board) {
  const Share<T, kPacks, false> own(columns, blockIdx.x, 0);
  const int turns = (static_cast<int>(args.rows) - 1 - blockIdx.y) / gridDim.y + 1;
  const auto exists = [&](int turn) { return turn >= 0 && turn < turns; };
  const auto share = [&](int turn) { return own.only_if(exists(turn)); };
  const auto row = [&](int turn) { return int64_t{turn} * gridDim.y + blockIdx.y; };
  const auto load = [&](int turn) {
    Ring<T>::put(share(turn), static_cast<const T*>(args.x) + row(turn) * args.width, turn);
  };

  for (int turn = 0; turn < kAhead; ++turn) load(turn);
  const auto weight = own.load_weight(static_cast<const W*>(args.weight));
  board.open(args.rows);

  float peeked = 0.0f;
  for (int turn = 0; turn < turns + kLag; ++turn) {
    load(turn + kAhead);
    await_batches_but<kAhead>();

    // One barrier serves two sums: over the threads for this row, and over the blocks for the earlier one.
    const int earlier = turn - kLag;
    float sums[] = {sum_squares(Ring<T>::get(share(turn), turn).slot), board.await(row(earlier), peeked)};
    group_sum(sums, turn % 2);
    if (threadIdx.x == 0 && exists(turn)) board.post(row(turn), sums[0]);

    // The next turn's sums are asked for now, or they would queue behind the stores.
    if (exists(earlier + 1)) peeked = board.peek(row(earlier + 1));
    write_output<Cache::evict>(args, share(earlier), row(earlier), Ring<T>::get(share(earlier), earlier),
                               weight, inverse_rms(sums[1], columns.inverse_width, args.eps));
  }
}

}  // namespace

bool launch_spread(const Forward& args, const Columns& columns, const Device& device, Scratch& scratch) {
  if (args.residual != nullptr || !is_contiguous(args) || is_ragged(args, {})) return false;
  const Teams teams = plan_teams(columns, args.rows, kPacks, device);
  const int shared_bytes = kHeld * kPacks * teams.threads * 16;
  if (!device.has_clusters() || teams.count == 0 || shared_bytes + 2048 > device.shared_bytes) return false;

  const Board board{scratch.floats(args.rows * teams.blocks)};
  bool started = false;
  with_types(args, [&](auto t, auto w) {
    started = launch_together(spread_kernel<decltype(t), decltype(w)>, teams, shared_bytes, device.stream,
                              args, columns, board);
  });
  return started;
}

}  // namespace workbench
