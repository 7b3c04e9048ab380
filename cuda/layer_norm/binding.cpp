// LayerNorm's only file that knows torch: it allocates the outputs and launches on the current stream.
#include "../common/binding.h"

#include "launch.h"

namespace workbench::layer_norm {
namespace {

// Returns [y], or [y, statistics].
std::vector<Tensor> run_forward(const Tensor& x, const Optional& weight, const Optional& bias, double eps,
                                bool keeps_statistics, bool two_stage) {
  std::vector<Tensor> outputs;
  Forward args{{rows_of(x), nullptr, add_output(outputs, x)}, address(weight), address(bias)};
  if (keeps_statistics)
    args.statistics = reinterpret_cast<Statistics*>(add_floats(outputs, x, {args.rows, 2}));
  args.eps = eps;
  args.fp32_weight = dtype_of(weight.value_or(bias.value_or(x))) == Dtype::fp32;
  TensorScratch scratch(x);
  on_device(x, [&](const Device& device) { forward(args, two_stage, device, scratch); });
  return outputs;
}

// Returns [dx], or [dx, dw, db]. Those two have the weight's dtype, and are fp32 if there is none.
std::vector<Tensor> run_backward(const Tensor& x, const Tensor& dy, const Optional& weight,
                                 const Tensor& statistics, bool needs_sums, bool two_stage) {
  std::vector<Tensor> outputs;
  Backward args{{rows_of(x), dy.const_data_ptr(), add_output(outputs, x)}, address(weight)};
  args.statistics = static_cast<const Statistics*>(statistics.const_data_ptr());
  args.fp32_weight = !weight || dtype_of(*weight) == Dtype::fp32;
  const auto add_sums = [&]() -> void* {
    return weight ? add_output(outputs, *weight) : add_floats(outputs, x, {args.width});
  };
  if (needs_sums) {
    args.dw = add_sums();
    args.db = add_sums();
  }
  TensorScratch scratch(x);
  on_device(x, [&](const Device& device) { backward(args, two_stage, device, scratch); });
  return outputs;
}

}  // namespace

WORKBENCH_OPERATORS(library) {
  define<run_forward>(library, "layer_norm_forward");
  define<run_backward>(library, "layer_norm_backward");
}

}  // namespace workbench::layer_norm
