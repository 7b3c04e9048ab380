// One kernel with many faults. The environment variable FAULT picks one; with none, it is right.
#include <cuda_fp16.h>

#include <cstdlib>
#include <string>

enum Fault {
  none,
  no_eps,
  width_minus_one,
  half_accumulator,
  last_columns_not_summed,
  last_row_unwritten,
  powers_of_two_only,
  reads_past_the_row,
  writes_past_the_output,
  writes_before_the_output,
  changes_its_input,
  missing_barrier,
  shared_memory_not_cleared,
  own_stream,
  default_stream,
};

Fault chosen_fault() {
  const std::string name = getenv("FAULT") ? getenv("FAULT") : "";
#define CHOOSE(fault) \
  if (name == #fault) return fault
  CHOOSE(no_eps);
  CHOOSE(width_minus_one);
  CHOOSE(half_accumulator);
  CHOOSE(last_columns_not_summed);
  CHOOSE(last_row_unwritten);
  CHOOSE(powers_of_two_only);
  CHOOSE(reads_past_the_row);
  CHOOSE(writes_past_the_output);
  CHOOSE(writes_before_the_output);
  CHOOSE(changes_its_input);
  CHOOSE(missing_barrier);
  CHOOSE(shared_memory_not_cleared);
  CHOOSE(own_stream);
  CHOOSE(default_stream);
  return none;
}

constexpr int kThreads = 128;

__global__ void kernel(float* x, const float* weight, float* y, int width, float eps, Fault fault) {
  const bool is_last_row = blockIdx.x == gridDim.x - 1;
  x += blockIdx.x * width, y += blockIdx.x * width;

  int summed = width;
  if (fault == last_columns_not_summed) summed = width / 32 * 32;
  if (fault == powers_of_two_only) summed = 1 << (31 - __clz(width));
  if (fault == reads_past_the_row) summed = (width + 3) / 4 * 4;
  float sum = 0.0f;
  for (int i = threadIdx.x; i < summed; i += kThreads) {
    sum += x[i] * x[i];
    if (fault == half_accumulator) sum = __half2float(__float2half(sum));
  }

  __shared__ float total;
  if (threadIdx.x == 0 && fault != shared_memory_not_cleared) total = 0.0f;
  __syncthreads();
  atomicAdd(&total, sum);
  if (fault != missing_barrier) __syncthreads();
  const float rstd = rsqrtf(total / (width - (fault == width_minus_one)) + (fault == no_eps ? 0.0f : eps));

  if (fault == last_row_unwritten && is_last_row) return;
  for (int i = threadIdx.x; i < width; i += kThreads) {
    y[i] = x[i] * rstd * weight[i];
    if (fault == changes_its_input) x[i] *= rstd;
  }
  if (fault == writes_past_the_output && is_last_row) y[width] = 0.0f;
  if (fault == writes_before_the_output && blockIdx.x == 0) y[-1] = 0.0f;
}

extern "C" void rms_norm_fp32(const float* x, const float* weight, float* y, int64_t rows, int64_t width,
                              float eps, cudaStream_t stream) {
  const Fault fault = chosen_fault();
  static cudaStream_t own = [] {
    cudaStream_t created;
    cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking);
    return created;
  }();
  if (fault == own_stream) stream = own;
  if (fault == default_stream) stream = 0;
  kernel<<<rows, kThreads, 0, stream>>>(const_cast<float*>(x), weight, y, width, eps, fault);
}
