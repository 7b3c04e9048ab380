// Cross-entropy's only file that knows torch: it allocates the outputs and launches on the current stream.
#include "../common/binding.h"

#include "launch.h"

namespace workbench::cross_entropy {
namespace {

Problem describe(const Tensor& logits, const Tensor& target, const Optional& weight, int64_t ignore_index,
                 double smoothing, double temperature) {
  return {{rows_of(logits)}, target.const_data_ptr<int64_t>(), static_cast<const float*>(address(weight)),
          ignore_index,      static_cast<float>(smoothing),    static_cast<float>(1.0 / temperature)};
}

// Returns [loss, statistics], or [loss, statistics, entropy].
std::vector<Tensor> run_forward(const Tensor& logits, const Tensor& target, const Optional& weight,
                                int64_t ignore_index, double smoothing, double temperature, bool entropy,
                                bool two_stage) {
  std::vector<Tensor> outputs;
  Forward args{describe(logits, target, weight, ignore_index, smoothing, temperature)};
  args.loss = add_floats(outputs, logits, target.sizes());
  args.statistics = reinterpret_cast<Statistics*>(add_floats(outputs, logits, {args.rows, 3}));
  if (entropy) args.entropy = add_floats(outputs, logits, target.sizes());
  TensorScratch scratch(logits);
  on_device(logits, [&](const Device& device) { forward(args, two_stage, device, scratch); });
  return outputs;
}

// Returns [dlogits]. There is no reduction, and so no choice of stages.
std::vector<Tensor> run_backward(const Tensor& logits, const Tensor& target, const Optional& weight,
                                 const Tensor& statistics, const Tensor& dloss, const Optional& dentropy,
                                 int64_t ignore_index, double smoothing, double temperature,
                                 bool /* two_stage */) {
  std::vector<Tensor> outputs;
  Backward args{describe(logits, target, weight, ignore_index, smoothing, temperature)};
  args.output = add_output(outputs, logits);
  args.statistics = static_cast<const Statistics*>(statistics.const_data_ptr());
  args.dloss = dloss.const_data_ptr<float>();
  args.dentropy = static_cast<const float*>(address(dentropy));
  on_device(logits, [&](const Device& device) { backward(args, device); });
  return outputs;
}

}  // namespace

WORKBENCH_OPERATORS(library) {
  define<run_forward>(library, "cross_entropy_forward");
  define<run_backward>(library, "cross_entropy_backward");
}

}  // namespace workbench::cross_entropy
