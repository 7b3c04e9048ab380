// Stands in for binding.cpp under the recorder: calls one of our launchers on tensors that do not exist.
#include "../common/recorded.h"

#include "launch.h"

namespace workbench::softmax {

// Only the direction that is being explained is compiled.
[[gnu::weak]] void forward(const Arguments&, bool, const Device&, Scratch&) {}
[[gnu::weak]] void backward(const Arguments&, bool, const Device&, Scratch&) {}

extern "C" void launch_on_nothing(bool is_backward, bool two_stage, Dtype dtype, int rows, int width,
                                  const Device& device) {
  NoScratch scratch;
  (is_backward ? backward : forward)({rows_of_nothing(dtype, rows, width)}, two_stage, device, scratch);
}

}  // namespace workbench::softmax
