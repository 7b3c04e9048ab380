// A row's target, and the class weights, which forward and backward read alike.
#pragma once

#include <cmath>

#include "../common/exponentials.cuh"
#include "../common/plan.cuh"
#include "launch.h"

namespace workbench::cross_entropy {

struct Target {
  int column;  // always inside the row
  bool is_ignored;
  float weight;  // NaN for a target that is no class, which makes the row's loss and gradient NaN

  __device__ Target(const Problem& args, int64_t index) {
    const bool is_class = index >= 0 && index < args.width;
    column = is_class ? index : 0;
    is_ignored = index == args.ignore_index;
    weight = args.weight != nullptr ? args.weight[column] : 1.0f;
    if (!is_class) weight = NAN;
  }
};

// Passes on the Extra that the call needs, and whether its rows are ragged. The rarer calls have only the
// instance for ragged rows, which takes any.
template <typename Launch>
void with_variant(const Problem& args, bool has_entropy, Launch launch) {
  if (has_entropy) return launch(std::integral_constant<Extra, Extra::entropy>{}, std::true_type{});
  if (args.smoothing != 0) return launch(std::integral_constant<Extra, Extra::smoothing>{}, std::true_type{});
  with_one_of<false, true>(is_ragged(args, {}), [&](auto ragged) {
    launch(std::integral_constant<Extra, Extra::none>{}, ragged);
  });
}

}  // namespace workbench::cross_entropy
