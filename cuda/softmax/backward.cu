// Softmax backward, from the y that forward wrote:
//
//     dx = y * (dy - sum(y * dy))        and for the logarithm        dx = dy - exp(y) * sum(dy)
#include "../common/exponentials.cuh"
#include "plan.cuh"

namespace workbench::softmax {

template <typename T>
struct SoftmaxGradient : RowOp<T, Arguments>, Sum {
  static constexpr bool kReadsDy = true;

  bool log;
  float sum;

  __device__ SoftmaxGradient(const Arguments& args, int64_t) : log(args.log) {}

  template <typename Share, typename Inputs>
  __device__ float summarize(const Share&, const Inputs& inputs) const {
    const auto &y = inputs.x, &dy = inputs.dy;
    float own = 0.0f;
#pragma unroll
    for (int s = 0; s < Share::kSlots; ++s) {
#pragma unroll
      for (int i = 0; i < Share::size(s); ++i) own = fmaf(log ? 1.0f : y.slot[s][i], dy.slot[s][i], own);
    }
    return own;
  }

  __device__ void conclude(float total) { sum = total; }

  __device__ Pack<T> result(const Pack<T>& y, const Pack<T>& dy, NoParameters, int) const {
    if (log) return make_pack<T>([&](int i) { return dy[i] - fast_exp2(y[i] * kLog2e) * sum; });
    return make_pack<T>([&](int i) { return y[i] * (dy[i] - sum); });
  }
};

void backward(const Arguments& args, bool two_stage, const Device& device, Scratch& scratch) {
  with_type(args.dtype, [&](auto t) { run<SoftmaxGradient<decltype(t)>>(args, two_stage, device, scratch); });
}

}  // namespace workbench::softmax
