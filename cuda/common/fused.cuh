// A row op in one launch, with the row in registers from the reduction to the store.
//
// Each input crosses the memory bus once. The row's owner is part of a warp, a block or a cluster of blocks,
// as the width demands. For wider rows than that see streaming.cuh.
#pragma once

#include "ahead.cuh"
#include "row_op.cuh"

namespace workbench {

// A block takes blockDim.y rows, or `blocks` blocks form a cluster and take a chunk of one row each.
//
// kEdges is 0 if the rows are aligned, and otherwise how many edges a thread takes.
//
// With kEarly the op's parameters are loaded together with x, which hides their latency but takes registers.
//
// kThreads, unless 0, promises a block of that size for each row, and rows that one stride reaches. That
// leaves almost no branches, as in Triton, which compiles a kernel for each size.
template <typename Op, int kPacks, int kEdges, bool kEarly, int kThreads>
__global__ void __launch_bounds__(kThreads ? kThreads : kMaxThreads)
    fused_kernel(typename Op::Args args, const Columns columns, int blocks, const Ahead ahead) {
  using Share = workbench::Share<typename Op::Element, kPacks, (kEdges > 0), kEdges>;
  if (kThreads) args.layout.inner_size = 0, args.rows = INT64_MAX, blocks = 1;
  if (kPacks < 4) blocks = 1;  // no row that needs a cluster is given so few
  const Group group = kThreads ? Group{kThreads, 0} : Group{int(blockDim.x), int(threadIdx.y)};
  const Place place = kThreads ? Place{blockIdx.x, 0} : Place::of_block(blockIdx.x, blocks);
  if (blocks > 1) ClusterOf<typename Op::Summary>::open();

  const Share share =
      Share(columns, place.rank, place.row * args.width, group.threads).only_if(place.row < args.rows);
  auto inputs = read_inputs<Op>(args, share, place.row);
  Op op = make_op<Op>(args, place.row);
  decltype(op.load_parameters(share, 0)) early[Share::kSlots];
#pragma unroll
  for (int s = 0; s < kEarly * Share::kSlots; ++s) early[s] = op.load_parameters(share, s);
  if (!Op::kReadsDy) ahead.prefetch(args.x);

  auto total = group_merge(op, op.summarize(share, inputs), group);
  if (blocks > 1) total = cluster_merge(op, total, place.rank, blocks);
  op.conclude(total);

  if (kPacks > 2) keep_packed(inputs.x.slot);
  if (kPacks > 2 && Op::kReadsDy) keep_packed(inputs.dy.slot);
  write_results(args, op, share, place.row, inputs,
                [&](int s) { return kEarly ? early[s] : op.load_parameters(share, s); });
  if (place.leads(args)) op.write_row();
}

template <typename Op, int kPacks, int kEdges, bool kEarly = false, int kThreads = 0>
void launch_fused(const typename Op::Args& args, const Columns& columns, const Plan& plan,
                  const Device& device) {
  const dim3 grid(ceil_div(args.rows, plan.groups) * plan.chunks);
  launch_clusters(fused_kernel<Op, kPacks, kEdges, kEarly, kThreads>, grid, plan.block(), plan.chunks, 0,
                  device.stream, args, columns, plan.chunks, plan_ahead(args, grid.x, Op::kReadsDy, device));
}

}  // namespace workbench
