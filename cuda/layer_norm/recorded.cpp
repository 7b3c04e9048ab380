// Stands in for binding.cpp under the recorder: calls one of our launchers on tensors that do not exist.
#include "../common/recorded.h"

#include "launch.h"

namespace workbench::layer_norm {

// Only the direction that is being explained is compiled.
[[gnu::weak]] void forward(const Forward&, bool, const Device&, Scratch&) {}
[[gnu::weak]] void backward(const Backward&, bool, const Device&, Scratch&) {}

extern "C" void launch_on_nothing(bool is_backward, bool two_stage, Dtype dtype, int rows, int width,
                                  const Device& device) {
  NoScratch scratch;
  const RowOperands operands = rows_of_nothing(dtype, rows, width);
  const bool fp32_weight = dtype == Dtype::fp32;
  if (is_backward) {
    backward({operands, somewhere, nullptr, somewhere, somewhere, fp32_weight}, two_stage, device, scratch);
  } else {
    forward({operands, somewhere, somewhere, nullptr, 0.0f, fp32_weight}, two_stage, device, scratch);
  }
}

}  // namespace workbench::layer_norm
