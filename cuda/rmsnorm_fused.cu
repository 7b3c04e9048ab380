// Fused RMSNorm: y = x * rsqrt(mean(x^2) + eps) * weight, in one launch.
//
// The threads that own a row hold it in registers from the sum to the store, so x crosses the memory bus
// once. The owner is part of a warp, a block or a cluster of blocks, as the width demands. A few very wide
// rows leave it too few blocks: rmsnorm_two_stage.cu is for those.
#include "forward.cuh"
#include "plan.cuh"

namespace workbench {
namespace {

// Block x takes blockDim.y rows. The gridDim.y blocks of a row form a cluster and take its chunks in turn.
// kStreams is for rows with more chunks than that: all but each block's last chunk are then read twice.
template <typename T, typename W, int kPacks, bool kRagged, bool kStreams>
__global__ void __launch_bounds__(LBT, LBB) fused_kernel(const Forward args, const Columns columns, int chunks, int blocks) {
  const int rank = blocks > 1 ? blockIdx.x & (blocks - 1) : 0;
  const int64_t row = blocks > 1 ? blockIdx.x >> (__ffs(blocks) - 1) : int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (blocks > 1) ClusterSum::open(blocks);

  int chunk = rank;
  Share<T, kPacks, kRagged> share(args, columns, row, chunk);
  auto x = read_input(args, share, row);
#if EARLY
  auto weight = share.load_weight(static_cast<const W*>(kStreams ? nullptr : args.weight));
#endif
  float sum = sum_squares(x.slot);
  while (kStreams && chunk + blocks < chunks) {
    share = {args, columns, row, chunk += blocks};
    x = read_input(args, share, row);
    sum += sum_squares(x.slot);
  }

  sum = group_sum(sum);
  if (blocks > 1) sum = ClusterSum::finish(sum, rank, blocks);
  const float rstd = inverse_rms(args, columns, sum);
  keep_packed(x.slot);

#if EARLY
  if (!kStreams) write_output(args, share, row, x, weight, rstd); else
#endif
  write_late<W>(args, share, row, x, rstd);
  // Backwards, because the chunks read last are the likeliest to be in the L2 cache still.
  while (kStreams && chunk >= blocks) {
    share = {args, columns, row, chunk -= blocks};
    x = read_again(args, share, row);
    write_late<W>(args, share, row, x, rstd);
  }
}

// Decoding has so few rows that most multiprocessors idle, and all that counts is the time from the first
// load to the last store. So kPacks blocks each sum the whole row, and each writes one part of it.
// The additions are fused_kernel's, in its order: a row has the same bits from either kernel.
template <typename T, typename W, int kPacks>
__global__ void __launch_bounds__(kMaxThreads) decoding_kernel(const Forward args, const Columns columns) {
  const int64_t row = blockIdx.x;
  const T* x_row = static_cast<const T*>(args.x) + row * args.layout.inner_stride;
  const Share<T, kPacks, false> whole(args, columns, 0, 0);
  const Share<T, 1, false> part(args, columns, 0, blockIdx.y);

  const auto x = whole.load(x_row);
#if DEC == 1
  const auto weight = whole.load_weight(static_cast<const W*>(args.weight));
  write_output(args, whole, row, x, weight, inverse_rms(args, columns, group_sum(sum_squares(x.slot))));
#else
  const auto x_part = part.load(x_row);
  const auto weight = part.load_weight(static_cast<const W*>(args.weight));
#if DEC == 2
  __shared__ float4 sums[8];
  float sum = warp_sum(sum_squares(x.slot));
  if (threadIdx.x % 32 == 0) reinterpret_cast<float*>(sums)[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) if (i * 128 < blockDim.x) sum += (sums[i].x + sums[i].y) + (sums[i].z + sums[i].w);
  const float rstd = inverse_rms(args, columns, sum);
#else
  const float rstd = inverse_rms(args, columns, group_sum(sum_squares(x.slot)));
#endif
  write_output(args, part, row, x_part, weight, rstd);
#endif
}

void launch_fused(const Forward& args, const Device& device, const Plan& plan, int blocks, bool decode) {
  const Columns columns = cut_columns(args);
  with_types(args, [&](auto t, auto w) {
    using T = decltype(t);
    using W = decltype(w);
    with_one_of<1, 2, 4, 8>(plan.packs, [&](auto packs) {
      if (decode) {
        decoding_kernel<T, W, packs()><<<dim3(args.rows, DEC == 1 ? 1 : packs()), plan.threads, 0, device.stream>>>(args, columns);
        return;
      }
      with_one_of<false, true>(is_ragged(args, {args.residual}), [&](auto ragged) {
        constexpr int P = decltype(packs)::value;
        auto kernel = plan.chunks > blocks ? fused_kernel<T, W, P == 8 ? 8 : 4, ragged(), true> : fused_kernel<T, W, P, ragged(), false>;
#ifdef WORKBENCH_EMULATED
        kernel<<<dim3(ceil_div(args.rows, plan.groups)), plan.block(), 0, device.stream>>>(args, columns, plan.chunks, blocks);
#else
        cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
        cluster.val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
        const cudaLaunchConfig_t config{dim3(ceil_div(args.rows, plan.groups) * blocks), plan.block(), 0, device.stream, &cluster, blocks > 1};
        if (blocks > 8) cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
        cudaLaunchKernelEx(&config, kernel, args, columns, plan.chunks, blocks);
#endif
      });
    });
  });
}

}  // namespace

void rmsnorm_fused(const Forward& args, const Device& device) {
  const Columns columns = cut_columns(args);
  const Plan plan = make_plan(columns, columns.packs <= 512 ? 2 : 4, 1024, 128);
  int blocks = 1;
  while (device.has_clusters && blocks < std::min(plan.chunks, kMaxClusterSize)) blocks *= 2;
  launch_fused(args, device, plan, blocks, false);
}

}  // namespace workbench
