// Mistakes whose outcome on a GPU is a matter of luck, and which the emulator must find every time.
// The variable FAULT picks one.
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdlib>
#include <string>

enum class Fault { none, every_thread_adds, every_warp_adds, bad_index, bad_pointer, misaligned };
constexpr int kThreads = 64;

__device__ __noinline__ void put(float* array, int index, float value) { array[index] = value; }

__global__ void __launch_bounds__(kThreads)
    kernel(const float* x, const float* weight, float* y, int width, float eps, Fault fault) {
  __shared__ float total, spare[4];
  x += blockIdx.x * width, y += blockIdx.x * width;
  if (threadIdx.x == 0) total = 0.0f;
  __syncthreads();

  float sum = 0.0f;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += x[i] * x[i];
  if (fault == Fault::bad_index) sum += 0.0f * spare[threadIdx.x];
  if (fault == Fault::bad_pointer && threadIdx.x >= 32) put(spare, threadIdx.x, sum);
  if (fault == Fault::misaligned) sum += reinterpret_cast<const float4*>(x + 1)->x;

  if (fault == Fault::every_thread_adds) {
    total += sum;
  } else {
    for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(0xffffffff, sum, bit);
    if (threadIdx.x % 32 == 0 && fault == Fault::every_warp_adds) total += sum;
    if (threadIdx.x % 32 == 0 && fault != Fault::every_warp_adds) atomicAdd(&total, sum);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[i] = x[i] * rsqrtf(total / width + eps) * weight[i];
}

extern "C" void rms_norm_fp32(const float* x, const float* weight, float* y, int64_t rows, int64_t width,
                              float eps, cudaStream_t stream) {
  static const std::string names[] = {"none",      "every_thread_adds", "every_warp_adds",
                                      "bad_index", "bad_pointer",       "misaligned"};
  const std::string chosen = getenv("FAULT");
  int fault = 0;
  for (int i = 0; i < 6; ++i) fault = names[i] == chosen ? i : fault;
  const int threads = chosen == "too_many_threads" ? 2 * kThreads : kThreads;
  kernel<<<rows, threads, 0, stream>>>(x, weight, y, width, eps, Fault(fault));
}
