// For each op's recorded.cpp, which stands in for its binding under the recorder: memory that nothing reads.
#pragma once

#include "launch.h"

namespace workbench {

alignas(16) inline float somewhere[4];

struct NoScratch : Scratch {
  float* floats(int64_t) override { return somewhere; }
};

inline RowOperands rows_of_nothing(Dtype dtype, int rows, int width) {
  return {{somewhere, rows, width, dtype, {width}}, somewhere, somewhere};
}

}  // namespace workbench
