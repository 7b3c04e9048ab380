// A first RMSNorm kernel: one block a row, one element at a time. Copy it and make it faster.
//
//     python -m workbench validate examples/simple.cu
//     python -m workbench explain examples/simple.cu cuda_fused
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

constexpr int kThreads = 256;

template <typename T>
__global__ void rms_norm_kernel(const T* x, const T* weight, T* y, int64_t width, float eps) {
  x += blockIdx.x * width;
  y += blockIdx.x * width;

  float sum = 0.0f;  // fp32, whatever T is: 16 bits cannot hold a sum of squares
  for (int64_t i = threadIdx.x; i < width; i += kThreads) sum += float(x[i]) * float(x[i]);

  // Shuffles add up a warp. The warps then meet in shared memory.
  __shared__ float warp_sums[kThreads / 32];
  for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(0xffffffff, sum, bit);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();  // every warp's sum is written before any is read
  float total = 0.0f;
  for (int warp = 0; warp < kThreads / 32; ++warp) total += warp_sums[warp];

  const float rstd = rsqrtf(total / width + eps);
  for (int64_t i = threadIdx.x; i < width; i += kThreads) y[i] = T(float(x[i]) * rstd * float(weight[i]));
}

// Export one, two or all three of these. Launch on the stream that is passed in.
extern "C" void rms_norm_fp32(const float* x, const float* weight, float* y, int64_t rows, int64_t width,
                              float eps, cudaStream_t stream) {
  rms_norm_kernel<<<rows, kThreads, 0, stream>>>(x, weight, y, width, eps);
}

extern "C" void rms_norm_bf16(const __nv_bfloat16* x, const __nv_bfloat16* weight, __nv_bfloat16* y,
                              int64_t rows, int64_t width, float eps, cudaStream_t stream) {
  rms_norm_kernel<<<rows, kThreads, 0, stream>>>(x, weight, y, width, eps);
}

extern "C" void rms_norm_fp16(const __half* x, const __half* weight, __half* y, int64_t rows, int64_t width,
                              float eps, cudaStream_t stream) {
  rms_norm_kernel<<<rows, kThreads, 0, stream>>>(x, weight, y, width, eps);
}
