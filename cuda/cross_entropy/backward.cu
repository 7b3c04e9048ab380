// Cross-entropy backward. In the terms of forward.cu, and before the division by the temperature:
//
//     dx = dloss * ((1 - s) * w[target] * (p - onehot(target)) + s * (mean(w) * p - w / width))
//          - dentropy * p * (log p + entropy)
//
// Forward has left each row's maximum and sum, so nothing is reduced, and any block can take any chunk.
#include "../common/two_stage.cuh"
#include "target.cuh"

namespace workbench::cross_entropy {

template <typename T, Extra kExtra>
struct LossGradient : RowOp<T, Backward> {
  using Summary = void;

  const Backward& args;
  Target target;
  Statistics statistics;
  // The factors of p, of the one-hot row, of w, and of p * log p.
  float of_p, of_target, of_weight = 0.0f, of_log = 0.0f;

  __device__ LossGradient(const Backward& args, int64_t row)
      : args(args), target(args, args.target[row]), statistics(args.statistics[row]) {
    const float dloss = args.dloss[row] * args.inverse_temperature;
    of_p = of_target = dloss * (1.0f - args.smoothing) * target.weight;
    if constexpr (kExtra == Extra::smoothing) {
      of_weight = dloss * args.smoothing / args.width;
      of_p += of_weight * statistics.extra;
    }
    if constexpr (kExtra == Extra::entropy) {
      of_log = args.dentropy[row] * args.inverse_temperature;
      of_p -= of_log * statistics.extra;
    }
  }

  template <typename Share>
  __device__ auto load_parameters(const Share& share, int s) const {
    return share.template load_parameter<true>(kExtra == Extra::smoothing ? args.weight : nullptr, s);
  }

  template <typename Weight>
  __device__ Pack<T> result(const Pack<T>& x, const Pack<T>&, const Weight& weight, int column) const {
    if (target.is_ignored) return {};
    return make_pack<T>([&](int i) {
      const float log_p = (x[i] - statistics.max) * args.inverse_temperature - statistics.log_sum;
      const float p = fast_exp2(log_p * kLog2e);
      float dx = p * of_p;
      if constexpr (kExtra == Extra::entropy) dx -= p * Exponentials<>::finite(log_p) * of_log;
      if constexpr (kExtra == Extra::smoothing) dx -= weight[i] * of_weight;
      return i == target.column - column ? dx - of_target : dx;
    });
  }
};

void backward(const Backward& args, const Device& device) {
  constexpr int kPacks = 2, kThreads = 256;
  const Columns columns = cut_columns(args);
  const Plan plan = make_plan(columns, kPacks, kThreads, kThreads);
  with_type(args.dtype, [&](auto t) {
    with_variant(args, args.dentropy != nullptr, [&](auto extra, auto ragged) {
      using Op = LossGradient<decltype(t), decltype(extra)::value>;
      launch_write<Op, kPacks, decltype(ragged)::value>(args, columns, plan, nullptr, 0, device);
    });
  });
}

}  // namespace workbench::cross_entropy
