// RMSNorm's only file that knows torch: it allocates the outputs and launches on the current stream.
// workbench/nn/arguments.py has checked the arguments, and laid them out as launch.h describes.
#include "../common/binding.h"

#include "launch.h"

namespace workbench {
namespace {

Norm describe(const Tensor& x, const Optional& weight, double eps, double weight_offset) {
  const Rows rows = rows_of(x);
  float offset = weight_offset == 0 ? kNoOffset : weight_offset;
  if (!weight) offset = 1.0f;
  const bool fp32_weight = weight && dtype_of(*weight) == Dtype::fp32;
  return {rows.x, address(weight), rows.rows,  rows.width, static_cast<float>(eps),
          offset, rows.layout,     rows.dtype, fp32_weight};
}

// Writes into the caller's tensors. y may be x itself, and summed the residual.
template <bool kTwoStage>
void forward_into(const Tensor& x, const Optional& residual, const Optional& weight, double eps,
                  double weight_offset, bool round_first, const Tensor& y, const Optional& summed) {
  const Forward args{describe(x, weight, eps, weight_offset), address(residual),
                     summed ? summed->data_ptr() : nullptr, y.data_ptr(), round_first};
  TensorScratch scratch(x);
  on_device(x, [&](const Device& device) {
    (kTwoStage ? rmsnorm_two_stage : rmsnorm_fused)(args, device, scratch);
  });
}

// Returns [y], or with a residual [y, summed].
template <bool kTwoStage>
std::vector<Tensor> forward(const Tensor& x, const Optional& residual, const Optional& weight, double eps,
                            double weight_offset, bool round_first) {
  std::vector<Tensor> outputs;
  add_output(outputs, x);
  if (residual) add_output(outputs, x);
  const Optional summed = residual ? Optional(outputs[1]) : std::nullopt;
  forward_into<kTwoStage>(x, residual, weight, eps, weight_offset, round_first, outputs[0], summed);
  return outputs;
}

// Returns [dx], or [dx, dw].
std::vector<Tensor> backward(const Tensor& x, const Tensor& dy, const Optional& dsummed,
                             const Optional& weight, double eps, double weight_offset, bool needs_dw,
                             bool two_stage) {
  std::vector<Tensor> outputs;
  void* const dx = add_output(outputs, x);
  void* const dw = needs_dw ? add_output(outputs, weight.value()) : nullptr;
  const Backward args{describe(x, weight, eps, weight_offset), dy.const_data_ptr(), address(dsummed), dx, dw};
  TensorScratch scratch(x);
  on_device(x, [&](const Device& device) { rmsnorm_backward(args, two_stage, device, scratch); });
  return outputs;
}

}  // namespace

WORKBENCH_OPERATORS(library) {
  define<forward<false>>(library, "rmsnorm_fused");
  define<forward<true>>(library, "rmsnorm_two_stage");
  const char* const into =
      "(Tensor x, Tensor? residual, Tensor? weight, float eps, float weight_offset, bool round_first, "
      "Tensor(a!) y, Tensor(b!)? summed) -> ()";
  define<forward_into<false>>(library, "rmsnorm_fused_into", into);
  define<forward_into<true>>(library, "rmsnorm_two_stage_into", into);
  define<backward>(library, "rmsnorm_backward");
}

}  // namespace workbench
