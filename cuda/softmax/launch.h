// What softmax's binding hands to its kernels.
#pragma once

#include "../common/launch.h"

namespace workbench::softmax {

// Forward, the output is y. Backward, `x` is that y, and the output is dx.
struct Arguments : RowOperands {
  bool log;  // log_softmax
};

void forward(const Arguments& args, bool two_stage, const Device& device, Scratch& scratch);
void backward(const Arguments& args, bool two_stage, const Device& device, Scratch& scratch);

}  // namespace workbench::softmax
