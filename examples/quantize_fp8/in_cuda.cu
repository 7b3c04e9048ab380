// Quantisation to fp8: scale = max(|x|) / 448 for each row, and q = x / scale.
//
// A block takes a row and reads it twice: for its largest value, and then, from the cache, to write it.
#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <cstdint>

constexpr int kThreads = 256;

template <typename T>
__global__ void quantize_kernel(const T* __restrict__ x, __nv_fp8_e4m3* __restrict__ q, float* scales,
                                int width) {
  x += int64_t{blockIdx.x} * width;
  q += int64_t{blockIdx.x} * width;

  float peak = 1e-12f;  // a row of zeros must not divide by zero
#pragma unroll 8
  for (int i = threadIdx.x; i < width; i += kThreads) peak = fmaxf(peak, fabsf(x[i]));

  __shared__ float warp_peaks[kThreads / 32];
  for (int bit = 16; bit > 0; bit /= 2) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, bit));
  if (threadIdx.x % 32 == 0) warp_peaks[threadIdx.x / 32] = peak;
  __syncthreads();  // every warp's peak is written before any is read
  for (int warp = 0; warp < kThreads / 32; ++warp) peak = fmaxf(peak, warp_peaks[warp]);

  const float scale = peak / 448.0f, inverse = 1.0f / scale;
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
#pragma unroll 8
  for (int i = threadIdx.x; i < width; i += kThreads) q[i] = __nv_fp8_e4m3(float(x[i]) * inverse);
}

extern "C" void quantize_fp8_fp32(const float* x, __nv_fp8_e4m3* q, float* scales, int64_t rows,
                                  int64_t width, cudaStream_t stream) {
  quantize_kernel<<<rows, kThreads, 0, stream>>>(x, q, scales, width);
}

extern "C" void quantize_fp8_bf16(const __nv_bfloat16* x, __nv_fp8_e4m3* q, float* scales, int64_t rows,
                                  int64_t width, cudaStream_t stream) {
  quantize_kernel<<<rows, kThreads, 0, stream>>>(x, q, scales, width);
}
