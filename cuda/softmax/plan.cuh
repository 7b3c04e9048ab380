// How softmax's rows are dealt out, forward and backward.
#pragma once

#include "../common/dispatch.cuh"
#include "launch.h"

namespace workbench::softmax {

// The plan depends on the width and never on the number of rows, so neither do a row's bits.
inline Plan plan_fused(const Columns& columns, bool reads_dy, const Device& device) {
  if (columns.packs <= 256) return make_plan(columns, 2, 128, 128);
  if (!device.has_clusters) return make_plan(columns, 5, kMaxThreads, 128);
  // Small blocks, as several then share a multiprocessor, and one can load while another waits for its sum.
  if (columns.packs > 5 * 256 && columns.packs <= 8 * 5 * 128) return make_plan(columns, 5, 128, 0);
  // Beyond blocks of 256, one input is better kept in shared memory. Two are not.
  const bool needs_more = columns.packs > kMaxClusterSize * 5 * 256;
  return make_plan(columns, 5, needs_more && reads_dy ? 512 : 256, 128);
}

template <typename Op>
void run(const Arguments& args, bool two_stage, const Device& device, Scratch& scratch) {
  const Columns columns = cut_columns(args);
  if (two_stage) return run_two_stage<Op>(args, columns, device, scratch);
  const Plan plan = plan_fused(columns, Op::kReadsDy, device);
  with_one_of<false, true>(is_ragged(args), [&](auto ragged) {
    constexpr bool kRagged = decltype(ragged)::value;
    if (plan.chunks > max_cluster(device)) return run_streaming<Op, kRagged>(args, columns, device);
    with_one_of<2, 5>(plan.packs, [&](auto packs) {
      launch_fused<Op, decltype(packs)::value, kRagged>(args, columns, plan, device);
    });
  });
}

}  // namespace workbench::softmax
