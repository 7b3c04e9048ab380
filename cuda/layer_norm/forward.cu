// LayerNorm: y = (x - mean(x)) * rsqrt(variance(x) + eps) * weight + bias.
#include "../common/dispatch.cuh"
#include "launch.h"
#include "moments.cuh"

namespace workbench::layer_norm {

template <typename T, typename W>
struct LayerNorm : RowOp<T, Forward>, Moments {
  struct Parameters {
    Pack<W, kPackSize<T>> weight, bias;
  };

  const Forward& args;
  int64_t row;
  float mean, rstd;

  __device__ LayerNorm(const Forward& args, int64_t row) : args(args), row(row) {}

  template <typename Share, typename Inputs>
  __device__ Summary summarize(const Share& share, const Inputs& inputs) const {
    return summarize_values(share, inputs.x);
  }

  __device__ void conclude(const Summary& total) {
    mean = total.mean;
    rstd = rsqrtf(fmaf(total.squares, fast_reciprocal(args.width), args.eps));
  }

  __device__ void write_row() const {
    if (args.statistics != nullptr) args.statistics[row] = {mean, rstd};
  }

  template <typename Share>
  __device__ Parameters load_parameters(const Share& share, int s) const {
    return {share.template load_parameter<true>(static_cast<const W*>(args.weight), s),
            share.template load_parameter<false>(static_cast<const W*>(args.bias), s)};
  }

  __device__ Pack<T> result(const Pack<T>& x, const Pack<T>&, const Parameters& parameters, int) const {
    return make_pack<T>([&](int i) {
      const float normed = (x[i] - mean) * rstd;
      return fmaf(normed, parameters.weight[i], parameters.bias[i]);
    });
  }
};

// Four packs a thread, over which to spread the cost of merging moments. A narrow row takes fewer if
// that needs no more threads, as an empty slot costs instructions too. So does one that would get four
// threads, whose accesses would each be half of a cache line.
//
// The plan depends on the width and never on the number of rows, so neither do a row's bits.
inline Plan plan_fused(const Columns& columns, bool may_take_fewer, const Device& device) {
  const bool forms_cluster = columns.packs > 4 * 512 && columns.packs <= device.max_cluster * 4 * 256;
  const Plan plan = make_plan(columns, 4, forms_cluster ? 256 : kMaxThreads, 64);
  if (!may_take_fewer || plan.threads > kWarpSize) return plan;
  if (plan.threads <= 4) return make_plan(columns, 2, kWarpSize, 64);
  for (const int packs : {2, 3}) {
    if (columns.packs <= packs * plan.threads) return make_plan(columns, packs, kWarpSize, 64);
  }
  return plan;
}

// Two blocks a row halve the parameters that a thread must load and apply. The usual widths have instances
// of their own, which saves a tenth of a microsecond.
template <typename Op>
void run_few_rows(const Forward& args, const Plan& plan, const Device& device) {
  const int warps = plan.threads / kWarpSize;
  if (warps > 5 && warps != 8) return launch_few_rows<Op, 4, 2, 16>(args, plan, device);
  with_one_of<2, 3, 4, 5, 8>(warps, [&](auto exactly) {
    launch_few_rows<Op, 4, 2, decltype(exactly)::value, true>(args, plan, device);
  });
}

template <typename T, typename W>
void run_fused(const Forward& args, const Columns& columns, const Device& device) {
  using Op = LayerNorm<T, W>;
  // Parameters of x's own type are the usual case, and the only one that gets more than two instances.
  constexpr bool kIsUsual = std::is_same_v<T, W>;
  const bool ragged = is_ragged(args);
  const Plan plan = plan_fused(columns, kIsUsual, device);
  if (plan.chunks > device.max_cluster) return run_streaming<Op, true>(args, columns, device);

  if constexpr (kIsUsual) {
    const bool has_few_rows = args.rows <= 2 * device.multiprocessors && plan.threads > kWarpSize;
    if (has_few_rows && suits_few_rows_kernel(args, plan, 16)) return run_few_rows<Op>(args, plan, device);
    if (plan.packs < 4) {
      return with_one_of<2, 3>(plan.packs, [&](auto packs) {
        constexpr int kPacks = decltype(packs)::value;
        ragged ? launch_fused<Op, kPacks, true, true>(args, columns, plan, device)
               : launch_fused<Op, kPacks, false, true>(args, columns, plan, device);
      });
    }
    const bool has_instance =
        plan.threads >= kWarpSize && plan.threads <= 512 && (plan.threads & (plan.threads - 1)) == 0;
    if (!ragged && has_instance && plan.chunks == 1 && args.layout.inner_size == 0) {
      return with_one_of<32, 64, 128, 256, 512>(plan.threads, [&](auto threads) {
        launch_fused<Op, 4, false, true, decltype(threads)::value>(args, columns, {4, plan.threads, 1, 1},
                                                                   device);
      });
    }
    // With the registers that early parameters take, too few large blocks would fit a multiprocessor.
    if (!ragged && plan.threads <= 256) return launch_fused<Op, 4, false, true>(args, columns, plan, device);
  }
  ragged ? launch_fused<Op, 4, true>(args, columns, plan, device)
         : launch_fused<Op, 4, false>(args, columns, plan, device);
}

void forward(const Forward& args, bool two_stage, const Device& device, Scratch& scratch) {
  const Columns columns = cut_columns(args);
  with_types(args, [&](auto t, auto w) {
    using T = decltype(t);
    using W = decltype(w);
    two_stage ? run_two_stage<LayerNorm<T, W>>(args, columns, device, scratch)
              : run_fused<T, W>(args, columns, device);
  });
}

}  // namespace workbench::layer_norm
