// RMSNorm backward. With g = dy * weight and rstd = rsqrt(mean(x^2) + eps):
//
//     dx = rstd * (g - x * rstd^2 * mean(g * x))        dw = the sum over rows of dy * x * rstd
//
// A fixed number of blocks walk the rows. Each thread keeps the same columns throughout, so its part of dw
// adds up in registers; a short last launch adds the blocks' parts in a fixed order, with no atomics.
// rstd is computed again, since its sum rides along with that of g * x at no cost in memory traffic.
//
// Fused, x and dy are read once. Two-stage, an earlier launch leaves the two sums of each chunk, and both
// are read again. A row too wide for one block's registers always takes two stages.
#include "plan.cuh"

namespace workbench {
namespace {

constexpr int kMaxBackwardThreads = BT;

// This thread's parts of sum(x^2) and sum(g * x).
template <typename X, typename Weight>
__device__ __forceinline__ void add_row_sums(const Backward& args, const X& x, const X& dy, const Weight& weight, float (&sums)[2]) {
#pragma unroll
  for (int s = 0; s < X::kSlots; ++s) {
#pragma unroll
    for (int i = 0; i < X::size(s); ++i) {
      sums[0] = fmaf(x.slot[s][i], x.slot[s][i], sums[0]);
      sums[1] = fmaf(dy.slot[s][i] * (weight.slot[s][i] + args.weight_offset), x.slot[s][i], sums[1]);
    }
  }
}

// The first of two stages. `chunk_sums` is [rows][2][chunks].
template <typename T, typename W, int kPacks, bool kRagged>
__global__ void __launch_bounds__(kMaxBackwardThreads) sum_kernel(const Backward args, const Columns columns, int chunks, float* chunk_sums) {
  const int64_t row = int64_t{blockIdx.x / chunks} * blockDim.y + threadIdx.y;
  const int chunk = blockIdx.x % chunks;

  const Share<T, kPacks, kRagged> share(args, columns, row, chunk);
  const auto x = share.load(static_cast<const T*>(args.x) + row_offset(args.layout, row));
  const auto dy = share.load(static_cast<const T*>(args.dy) + row * args.width);
  float sums[2] = {};
  add_row_sums(args, x, dy, share.load_weight(static_cast<const W*>(args.weight)), sums);
  group_sum(sums);
  if (threadIdx.x == 0 && row < args.rows) {
    chunk_sums[2 * row * chunks + chunk] = sums[0];
    chunk_sums[(2 * row + 1) * chunks + chunk] = sums[1];
  }
}

// Writes a block's part of dw. Its groups share their columns, so they first meet in shared memory.
template <typename Share, int kSlots, int kSize>
__device__ __forceinline__ void write_part(const Share& share, const float (&dw)[kSlots][kSize], int width, float* part) {
  extern __shared__ float4 staging[];
  float* const staged = reinterpret_cast<float*>(staging);
  float* const target = blockDim.y == 1 ? part : staged + threadIdx.y * width;
#pragma unroll
  for (int s = 0; s < kSlots; ++s) share.store_floats(target, s, dw[s]);
  if (blockDim.y == 1) return;
  __syncthreads();  // every group's sums are staged before any is read
  for (int column = threadIdx.y * blockDim.x + threadIdx.x; column < width; column += blockDim.x * blockDim.y) {
    float sum = 0.0f;
    for (int group = 0; group < blockDim.y; ++group) sum += staged[group * width + column];
    part[column] = sum;
  }
}

// Block (x, y) takes chunk x of every gridDim.y-th set of blockDim.y rows, and leaves row y of `dw_parts`.
// `chunk_sums` is null when fused.
template <typename T, typename W, int kPacks, bool kRagged>
__global__ void __launch_bounds__(kMaxBackwardThreads) backward_kernel(const Backward args, const Columns columns, const float* chunk_sums, float* dw_parts) {
  using Share = workbench::Share<T, kPacks, kRagged>;
  const int chunks = gridDim.x, step = gridDim.y * blockDim.y;
  // `step` is a multiple of the pack size if ragged, so all of this group's rows are cut like its first.
  const int first_row = blockIdx.y * blockDim.y + threadIdx.y;
  const Share own(args, columns, first_row, blockIdx.x, true);
#if HOLD
  auto weight = own.load_weight(static_cast<const W*>(args.weight));
#endif

  float dw[Share::kSlots][Share::kSize] = {};
  int turn = 0;
  const auto load_x = [&](int64_t row) { return own.only_if(row < args.rows).load(static_cast<const T*>(args.x) + row_offset(args.layout, row)); };
  const auto load_dy = [&](int64_t row) { return own.only_if(row < args.rows).load(static_cast<const T*>(args.dy) + row * args.width); };
#if PF == 2
  auto next_x = load_x(first_row);
  auto next_dy = load_dy(first_row);
#endif
  // The condition is the same for the whole block, because the loop holds a barrier.
  for (int64_t row = first_row; row - threadIdx.y < args.rows; row += step, turn ^= 1) {
#if PF == 2
    auto x = next_x, dy = next_dy;
    next_x = load_x(row + step), next_dy = load_dy(row + step);
#else
    auto x = load_x(row), dy = load_dy(row);
#endif
#if PF == 1
    if (row + step < args.rows) {
      own.prefetch(static_cast<const T*>(args.x) + row_offset(args.layout, row + step));
      own.prefetch(static_cast<const T*>(args.dy) + (row + step) * args.width);
    }
#endif
#if !HOLD
    auto weight = own.load_weight(static_cast<const W*>(args.weight));
#endif
    float sums[2] = {};
    if (chunk_sums == nullptr) {
      add_row_sums(args, x, dy, weight, sums);
      group_sum(sums, turn);
    } else if (row < args.rows) {
      sums[0] = chunk_sum(chunk_sums + 2 * row * chunks, chunks);
      sums[1] = chunk_sum(chunk_sums + (2 * row + 1) * chunks, chunks);
    }
#if HOLD
    keep_packed(weight.slot);
#endif
    if (row >= args.rows) continue;
    const float rstd = inverse_rms(args, columns, sums[0]);
    const float slope = sums[1] * columns.inverse_width * rstd;  // mean(g * x * rstd)

    keep_packed(x.slot), keep_packed(dy.slot);
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
      float dx[Share::kSize];
#if HOLD
      const auto w = weight.slot[s];
#else
      const auto w = own.load_weight(static_cast<const W*>(args.weight), s);
#endif
#pragma unroll
      for (int i = 0; i < Share::kSize; ++i) {
        const float normed = x.slot[s][i] * rstd, g = dy.slot[s][i] * (w[i] + args.weight_offset);
        dx[i] = rstd * fmaf(-normed, slope, g);
        dw[s][i] = fmaf(dy.slot[s][i], normed, dw[s][i]);
      }
      if (args.dsummed != nullptr) {
        const Pack<T> dsummed = own.load(static_cast<const T*>(args.dsummed) + row * args.width, s);
#pragma unroll
        for (int i = 0; i < Share::kSize; ++i) dx[i] += dsummed[i];
      }
      own.store(static_cast<T*>(args.dx) + row * args.width, s, make_pack<T>([&](int i) { return dx[i]; }));
    }
  }
  if (dw_parts != nullptr) write_part(own, dw, args.width, dw_parts + int64_t{blockIdx.y} * args.width);
}

// dw = the sum of `parts` rows. A block takes blockDim.x columns, and its blockDim.y rows of threads share
// the parts, so that each thread waits for few loads.
template <typename W>
__global__ void __launch_bounds__(kMaxThreads) weight_kernel(const float* dw_parts, int parts, int width, W* dw) {
  __shared__ float sums[kMaxThreads];
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0.0f;
  for (int first = threadIdx.y; first < parts; first += 8 * blockDim.y) {
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int part = first + i * blockDim.y;
      values[i] = part < parts && column < width ? dw_parts[int64_t{part} * width + column] : 0.0f;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += values[i];
  }
  sums[threadIdx.y * blockDim.x + threadIdx.x] = sum;
  __syncthreads();  // every thread's sum is written before the first row of threads reads them
  if (threadIdx.y != 0 || column >= width) return;
#pragma unroll 8
  for (int y = 1; y < blockDim.y; ++y) sum += sums[y * blockDim.x + threadIdx.x];
  reinterpret_cast<Bits<W>*>(dw)[column] = make_pack<W>([&](int) { return sum; }).word[0];
}

void launch_backward(const Backward& args, const Device& device, const Plan& plan, int parts, dim3 last, float* chunk_sums, float* dw_parts) {
  const Columns columns = cut_columns(args);
  const size_t staging = plan.groups > 1 ? sizeof(float) * plan.groups * args.width : 0;
  with_types(args, [&](auto t, auto w) {
    using T = decltype(t);
    using W = decltype(w);
    with_one_of<1, 2, 4, 8>(plan.packs, [&](auto packs) {
      with_one_of<false, true>(is_ragged(args, {args.dy, args.dsummed}), [&](auto ragged) {
        constexpr int kPacks = decltype(packs)::value * sizeof(T) > 8 || sizeof(T) == 4 ? (sizeof(T) == 4 ? decltype(packs)::value : 4) : decltype(packs)::value;
        if (chunk_sums != nullptr) {
          const dim3 grid(ceil_div(args.rows, plan.groups) * plan.chunks);
          sum_kernel<T, W, kPacks, ragged()><<<grid, plan.block(), 0, device.stream>>>(args, columns, plan.chunks, chunk_sums);
        }
        const auto kernel = backward_kernel<T, W, kPacks, ragged()>;
        if (staging > 32 * 1024) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, staging);
        kernel<<<dim3(plan.chunks, parts), plan.block(), staging, device.stream>>>(args, columns, chunk_sums, dw_parts);
      });
    });
    if (dw_parts != nullptr) {
      weight_kernel<<<ceil_div(args.width, last.x), last, 0, device.stream>>>(dw_parts, parts, args.width, static_cast<W*>(args.dw));
    }
  });
}

}  // namespace

void rmsnorm_backward(const Backward& args, bool two_stage, const Device& device, Scratch& scratch) {
  const Columns columns = cut_columns(args);
  const Plan plan = make_plan(columns, columns.packs <= 1024 ? 2 : args.dtype == Dtype::fp32 && columns.packs > 2048 ? 8 : 4, kMaxBackwardThreads, kMaxBackwardThreads);
  int parts = std::min<int64_t>(ceil_div(args.rows, plan.groups), std::max(1, device.multiprocessors / plan.chunks));
  while (columns.edges && int64_t{parts} * plan.groups < args.rows && parts * plan.groups % 8) parts += parts > 8 ? -1 : 1;
  float* chunk_sums = two_stage || plan.chunks > 1 ? scratch.floats(2 * args.rows * plan.chunks) : nullptr;
  launch_backward(args, device, plan, parts, dim3(32, 16), chunk_sums, args.dw ? scratch.floats(int64_t{parts} * args.width) : nullptr);
}

}  // namespace workbench
