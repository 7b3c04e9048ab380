// What cross-entropy's binding hands to its kernels.
#pragma once

#include "../common/launch.h"

namespace workbench::cross_entropy {

// What forward leaves of a row for backward. The first two stay apart, as their sum would round the
// second away beside large logits.
struct Statistics {
  float max, log_sum;
  float extra;  // the entropy, or with smoothing the sum of the class weights
};

// x is the logits. Smoothing and the entropy exclude each other.
struct Problem : RowOperands {
  const int64_t* target;
  const float* weight;  // one for each class, on a 16-byte boundary, or null
  int64_t ignore_index;
  float smoothing;
  float inverse_temperature;
};

struct Forward : Problem {
  float* loss;
  Statistics* statistics;
  float* entropy;  // or null
};

// The output is the gradient of the logits.
struct Backward : Problem {
  const Statistics* statistics;
  const float* dloss;
  const float* dentropy;  // or null
};

void forward(const Forward& args, bool two_stage, const Device& device, Scratch& scratch);
void backward(const Backward& args, const Device& device);

}  // namespace workbench::cross_entropy
