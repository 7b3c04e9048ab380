// Hands out the plan of a prefetch, which the emulator does not run.
#include "../../cuda/common/ahead.cuh"

extern "C" void plan(int64_t rows, int width, int64_t stride, int64_t blocks, int64_t* fields) {
  using namespace workbench;
  const Ahead ahead =
      plan_ahead(Rows{nullptr, rows, width, Dtype::bf16, {stride}}, blocks, false, {132, 0, 8, 25});
  fields[0] = ahead.first, fields[1] = ahead.last, fields[2] = ahead.step, fields[3] = ahead.bytes;
}
