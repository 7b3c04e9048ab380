// Softmax's only file that knows torch: it allocates the output and launches on the current stream.
#include "../common/binding.h"

#include "launch.h"

namespace workbench::softmax {
namespace {

template <auto kLaunch>
std::vector<Tensor> run(const Tensor& x, const Optional& dy, bool log, bool two_stage) {
  std::vector<Tensor> outputs;
  const Arguments args{{rows_of(x), address(dy), add_output(outputs, x)}, log};
  TensorScratch scratch(x);
  on_device(x, [&](const Device& device) { kLaunch(args, two_stage, device, scratch); });
  return outputs;
}

// Returns [y].
std::vector<Tensor> run_forward(const Tensor& x, bool log, bool two_stage) {
  return run<forward>(x, std::nullopt, log, two_stage);
}

// Returns [dx].
std::vector<Tensor> run_backward(const Tensor& y, const Tensor& dy, bool log, bool two_stage) {
  return run<backward>(y, dy, log, two_stage);
}

}  // namespace

WORKBENCH_OPERATORS(library) {
  define<run_forward>(library, "softmax_forward");
  define<run_backward>(library, "softmax_backward");
}

}  // namespace workbench::softmax
