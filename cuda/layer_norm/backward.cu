// LayerNorm backward. With n = (x - mean) * rstd and g = dy * weight:
//
//     dx = rstd * (g - mean(g) - n * mean(g * n))        dw, db = the sums over rows of dy * n, and of dy
//
// A fixed number of blocks walk the rows, so that dw and db add up in registers (column_sums.cuh).
//
// Fused, x and dy are read once. Two-stage, an earlier launch leaves the two sums of each chunk, and both
// are read again. A row too wide for the registers of a cluster always takes two stages.
#include "../common/column_sums.cuh"
#include "../common/row_op.cuh"
#include "../common/straggler.cuh"
#include "launch.h"

namespace workbench::layer_norm {

// The most that leave a thread the registers for the weight, dw, db, this row and the next.
template <int kPacks>
constexpr int kThreads = kPacks == 2 ? 512 : 384;

// What a thread holds of one row.
template <typename T, int kPacks, bool kRagged>
struct Terms {
  using Share = workbench::Share<T, kPacks, kRagged>;
  using Floats = float[Share::kSlots][Share::kSize];

  static constexpr bool kReadsDy = true;

  Inputs<Share> inputs;
  Statistics statistics;

  // A row past the last is all zeros.
  __device__ static Terms read(const Backward& args, const Share& share, int64_t row) {
    const bool exists = row < args.rows;
    return {read_inputs<Terms>(args, share.only_if(exists), row),
            exists ? args.statistics[row] : Statistics{}};
  }

  // The weight is read once, so its type need not be a template argument of the kernel.
  __device__ static void load_weight(const Backward& args, const Share& share, Floats& weight) {
    const auto load = [&](const auto* source) {
#pragma unroll
      for (int s = 0; s < Share::kSlots; ++s) {
        const auto pack = share.template load_parameter<true>(source, s);
#pragma unroll
        for (int i = 0; i < Share::size(s); ++i) weight[s][i] = pack[i];
      }
    };
    sizeof(T) == 4 || args.fp32_weight ? load(static_cast<const float*>(args.weight))
                                       : load(static_cast<const T*>(args.weight));
  }

  __device__ float dy(int s, int i) const { return inputs.dy.slot[s][i]; }
  __device__ float normed(int s, int i) const {
    return (inputs.x.slot[s][i] - statistics.mean) * statistics.rstd;
  }

  // This thread's parts of sum(g) and sum(g * n).
  __device__ void row_sums(const Floats& weight, float (&sums)[2]) const {
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
#pragma unroll
      for (int i = 0; i < Share::size(s); ++i) {
        const float g = dy(s, i) * weight[s][i];
        sums[0] += g;
        sums[1] = fmaf(g, normed(s, i), sums[1]);
      }
    }
  }
};

// The first of two stages. `chunk_sums` is [rows][2][chunks].
template <typename T>
__global__ void __launch_bounds__(kThreads<2>)
    sum_kernel(const Backward args, const Columns columns, int chunks, float* chunk_sums) {
  using Terms = layer_norm::Terms<T, 2, true>;
  const auto [row, chunk] = Place::of_block(blockIdx.x, chunks);

  const typename Terms::Share share(columns, chunk, row * args.width);
  const Terms terms = Terms::read(args, share, row);
  typename Terms::Floats weight;
  Terms::load_weight(args, share, weight);
  float sums[2] = {};
  terms.row_sums(weight, sums);
  group_sum(sums);
  if (threadIdx.x == 0 && row < args.rows) {
    chunk_sums[2 * row * chunks + chunk] = sums[0];
    chunk_sums[(2 * row + 1) * chunks + chunk] = sums[1];
  }
}

// Block (x, y) takes chunk x of every gridDim.y-th set of blockDim.y rows, and leaves row y of each half of
// `parts`, which is [2][gridDim.y][width]. `chunk_sums` is null when fused, and then the chunks of a row are
// a cluster.
//
// The next row is always on its way into registers. Stragglers have the one after it fetched into the L2
// cache.
template <typename T, int kPacks, bool kRagged, bool kRaces>
__global__ void __launch_bounds__(kThreads<kPacks>, 1)
    backward_kernel(const Backward args, const Columns columns, const float* chunk_sums, float* parts,
                    const Race race) {
  using Terms = layer_norm::Terms<T, kPacks, kRagged>;
  using Share = typename Terms::Share;
  const int chunk = blockIdx.x, chunks = gridDim.x, step = gridDim.y * blockDim.y;
  const bool is_cluster = chunk_sums == nullptr && chunks > 1;
  if (is_cluster) Cluster<2>::open();
  if (parts == nullptr) let_next_launch_start();

  // `step` is a multiple of the pack size if ragged, so all of this group's rows are cut like its first.
  int64_t row = blockIdx.y * blockDim.y + threadIdx.y;
  const Share share(columns, chunk, row * args.width);
  const auto prefetch = [&](int64_t row) {
    if (row >= args.rows) return;
    share.prefetch(x_row<T>(args, row));
    share.prefetch(dy_row<T>(args, row));
  };
  Terms next = Terms::read(args, share, row);
  typename Terms::Floats weight, dw = {}, db = {};
  Terms::load_weight(args, share, weight);

  StragglerDetector detector;
  // The condition is the same for the whole block, because the loop holds a barrier.
  for (int round = 0; row - threadIdx.y < args.rows; row += step, ++round) {
    const Terms terms = next;
    next = Terms::read(args, share, row + step);  // which keeps the memory busy while this row is computed
    if (kRaces) detector.draw(race, round);
    if (!kRaces && race.cutoff < 0) prefetch(row + 2 * step);

    float sums[2] = {};
    if (chunk_sums == nullptr) {
      terms.row_sums(weight, sums);
      group_sum(sums, round % 2);
      if (is_cluster) cluster_sum(sums, chunk, chunks, round);
    } else if (row < args.rows) {
      sums[0] = chunk_sum(chunk_sums + 2 * row * chunks, chunks);
      sums[1] = chunk_sum(chunk_sums + (2 * row + 1) * chunks, chunks);
    }
    if (row >= args.rows) continue;
    if (kRaces && StragglerDetector::is_behind(round)) prefetch(row + 2 * step);
    const float level = sums[0] * columns.inverse_width;  // mean(g)
    const float slope = sums[1] * columns.inverse_width;  // mean(g * n)

#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
      float dx[Share::kSize] = {};
#pragma unroll
      for (int i = 0; i < Share::size(s); ++i) {
        const float normed = terms.normed(s, i), dy = terms.dy(s, i);
        dx[i] = terms.statistics.rstd * (dy * weight[s][i] - fmaf(normed, slope, level));
        dw[s][i] = fmaf(dy, normed, dw[s][i]);
        db[s][i] += dy;
      }
      share.store(static_cast<T*>(args.output) + row * args.width, s,
                  make_pack<T>([&](int i) { return dx[i]; }));
    }
  }
  if (parts == nullptr) return;
  let_next_launch_start();
  write_part(share, dw, args.width, parts + int64_t{blockIdx.y} * args.width);
  __syncthreads();  // dw has left the shared memory through which db goes next
  write_part(share, db, args.width, parts + int64_t{gridDim.y + blockIdx.y} * args.width);
}

// The blocks with y = 0 write dw, and the others db.
template <typename W>
__global__ void __launch_bounds__(kSumWarps* kWarpSize)
    weight_kernel(float* parts, int count, int width, W* dw, W* db) {
  await_earlier_launch();
  sum_parts(parts + int64_t{blockIdx.y} * count * width, count, width, blockIdx.y == 0 ? dw : db);
}

// For a few rows, which would each be a part. dw and db need no sum over a row, so this reads x and dy for
// itself, beside backward_kernel. A block takes 32 columns.
constexpr int kFewRows = 128, kRowsInWarp = 8;

template <typename T, typename W>
__global__ void __launch_bounds__(kFewRows / kRowsInWarp * kWarpSize) direct_kernel(const Backward args) {
  __shared__ float2 sums[kFewRows / kRowsInWarp][kWarpSize];
  const int column = blockIdx.x * kWarpSize + threadIdx.x;
  Pack<T> x[kRowsInWarp] = {}, dy[kRowsInWarp] = {};
  Statistics statistics[kRowsInWarp] = {};
#pragma unroll
  for (int i = 0; i < kRowsInWarp; ++i) {
    const int row = threadIdx.y * kRowsInWarp + i;
    if (row >= args.rows || column >= args.width) continue;
    const T* const x_row = static_cast<const T*>(args.x) + row * args.layout.inner_stride;
    x[i] = gather_pack<kPackSize<T>, 1>(x_row + column);
    dy[i] = gather_pack<kPackSize<T>, 1>(dy_row<T>(args, row) + column);
    statistics[i] = args.statistics[row];
  }
  float dw = 0.0f, db = 0.0f;
#pragma unroll
  for (int i = 0; i < kRowsInWarp; ++i) {
    dw = fmaf(dy[i][0], (x[i][0] - statistics[i].mean) * statistics[i].rstd, dw);
    db += dy[i][0];
  }
  sums[threadIdx.y][threadIdx.x] = {dw, db};
  __syncthreads();  // every warp's sums are written before the first warp reads them
  if (threadIdx.y == 0 && column < args.width) {
    for (int warp = 1; warp < blockDim.y; ++warp) {
      dw += sums[warp][threadIdx.x].x;
      db += sums[warp][threadIdx.x].y;
    }
    static_cast<Bits<W>*>(args.dw)[column] = make_pack<W>([&](int) { return dw; }).word[0];
    static_cast<Bits<W>*>(args.db)[column] = make_pack<W>([&](int) { return db; }).word[0];
  }
  await_earlier_launch();  // or the stream's next kernel could start before dx is written
}

// The threads of a row depend on its width and never on the number of rows, so neither do the bits of dx.
inline Plan plan_backward(const Backward& args, const Columns& columns, bool two_stage,
                          const Device& device) {
  const bool ragged = is_ragged(args);
  // A third pack can halve the threads of a narrow row, which leaves none idle and needs no barrier.
  const Plan usual = make_plan(columns, 2, kThreads<2>, kThreads<2>);
  const Plan fewer = make_plan(columns, 3, kThreads<3>, kThreads<3>);
  if (fewer.threads <= kWarpSize && fewer.threads < usual.threads && !ragged && !two_stage) return fewer;
  // A block with a single row would stand still at each barrier. Parts of two rows take turns instead.
  const bool is_alone = columns.packs > kThreads<2> && columns.packs <= device.max_cluster * kThreads<2>;
  if (is_alone && !ragged && !two_stage) return make_plan(columns, 2, kThreads<2> / 2, 0);
  return usual;
}

template <typename T, typename W, int kPacks, bool kRagged>
void run(const Backward& args, const Columns& columns, Plan plan, bool two_stage, const Device& device,
         Scratch& scratch) {
  const bool has_few_rows = args.rows <= std::min(kFewRows, device.multiprocessors) &&
                            args.rows * args.width <= 1 << 20 && args.layout.inner_size == 0;
  if (has_few_rows && plan.chunks == 1) plan.groups = std::max(1, 128 / plan.threads);

  auto kernel = backward_kernel<T, kPacks, kRagged, false>;
  // The blocks that a multiprocessor holds.
  const int resident = std::max(1, kThreads<kPacks> / (plan.threads * plan.groups));
  const bool fits_cluster = plan.chunks <= device.max_cluster;
  const int clusters = fits_cluster ? count_clusters(kernel, plan.block(), plan.chunks, resident, device) : 0;
  two_stage |= clusters == 0;
  const int count = count_parts(args, columns, plan,
                                two_stage ? resident * device.multiprocessors : clusters * plan.chunks);

  // 16-bit rows that are ragged or in a cluster take so long that every block gains by prefetching.
  Race race{nullptr, -1};
  if (sizeof(T) == 4 || (plan.chunks == 1 && !kRagged) || two_stage) {
    const int bytes_in_flight = resident * plan.groups * (columns.packs / plan.chunks) * 2 * 16;  // x and dy
    const bool can_race = !two_stage && plan.threads > kWarpSize;  // it needs the barrier of a sum
    race = plan_race(bytes_in_flight, count * plan.chunks, args.rows / (count * plan.groups), can_race,
                     device, scratch);
  }
  if (race.tickets != nullptr) kernel = backward_kernel<T, 2, kRagged, true>;

  float* const chunk_sums = two_stage ? scratch.floats(2 * args.rows * plan.chunks) : nullptr;
  float* const parts =
      args.dw != nullptr && !has_few_rows ? scratch.floats(int64_t{2} * count * args.width) : nullptr;
  const size_t staging = plan.groups > 1 ? sizeof(float) * plan.groups * args.width : 0;
  if (two_stage) {
    const dim3 grid(ceil_div(args.rows, plan.groups) * plan.chunks);
    sum_kernel<T><<<grid, plan.block(), 0, device.stream>>>(args, columns, plan.chunks, chunk_sums);
  }
  launch_clusters(kernel, dim3(plan.chunks, count), plan.block(), two_stage ? 1 : plan.chunks, staging,
                  device.stream, args, columns, chunk_sums, parts, race);

  const int strips = ceil_div(args.width, kWarpSize);
  if (parts != nullptr) {
    launch_dependent(weight_kernel<W>, dim3(strips, 2), block_for_parts(count), device.has_clusters(),
                     device.stream, parts, count, args.width, static_cast<W*>(args.dw),
                     static_cast<W*>(args.db));
  } else if (args.dw != nullptr) {
    const dim3 block(kWarpSize, ceil_div(args.rows, kRowsInWarp));
    launch_dependent(direct_kernel<T, W>, strips, block, device.has_clusters(), device.stream, args);
  }
}

void backward(const Backward& args, bool two_stage, const Device& device, Scratch& scratch) {
  const Columns columns = cut_columns(args);
  const Plan plan = plan_backward(args, columns, two_stage, device);
  with_types(args, [&](auto t, auto w) {
    using T = decltype(t);
    using W = decltype(w);
    if (plan.packs == 3) return run<T, W, 3, false>(args, columns, plan, two_stage, device, scratch);
    with_one_of<false, true>(is_ragged(args), [&](auto ragged) {
      run<T, W, 2, ragged()>(args, columns, plan, two_stage, device, scratch);
    });
  });
}

}  // namespace workbench::layer_norm
