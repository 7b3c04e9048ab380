// Stands in for binding.cpp under the recorder: calls one of our launchers on tensors that do not exist.
#include "../common/recorded.h"

#include "launch.h"

namespace workbench::cross_entropy {

// It is compiled only if it is being explained.
[[gnu::weak]] void backward(const Backward&, const Device&) {}

extern "C" void launch_on_nothing(bool is_backward, bool two_stage, Dtype dtype, int rows, int width,
                                  const Device& device) {
  NoScratch scratch;
  const Problem problem{rows_of_nothing(dtype, rows, width)};
  forward({problem}, two_stage, device, scratch);
  if (is_backward) backward({problem}, device);  // the two are timed together
}

}  // namespace workbench::cross_entropy
