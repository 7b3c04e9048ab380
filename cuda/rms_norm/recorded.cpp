// Stands in for binding.cpp under the recorder: calls one of our launchers on tensors that do not exist.
#include "../common/recorded.h"

#include "launch.h"

namespace workbench {

// Only the kernel that is being explained is compiled.
[[gnu::weak]] void rmsnorm_fused(const Forward&, const Device&, Scratch&) {}
[[gnu::weak]] void rmsnorm_two_stage(const Forward&, const Device&, Scratch&) {}
[[gnu::weak]] void rmsnorm_backward(const Backward&, bool, const Device&, Scratch&) {}

extern "C" void launch_on_nothing(bool backward, bool add, bool two_stage, Dtype dtype, int rows, int width,
                                  const Device& device) {
  NoScratch scratch;
  const Norm norm{somewhere, somewhere, rows, width, 0.0f, kNoOffset, {width}, dtype, dtype == Dtype::fp32};
  const Forward forward{norm, add ? somewhere : nullptr, somewhere, somewhere};
  if (backward) {
    rmsnorm_backward({norm, somewhere, nullptr, somewhere, somewhere}, two_stage, device, scratch);
  } else {
    (two_stage ? rmsnorm_two_stage : rmsnorm_fused)(forward, device, scratch);
  }
}

}  // namespace workbench
