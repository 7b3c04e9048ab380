// A right kernel that uses all that a user's file may: a header beside it, templates, both kinds of shared
// memory, shuffles, float4, pairs of 16-bit values, atomicAdd, a grid sized to fill the card, and a launch
// with <<< in a comment >>>.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "features.cuh"

namespace {

template <typename U>
__device__ U rsqrt(U x) {
  return 1 / sqrt(x);
}

template <>
__device__ double rsqrt(double x) {
  return ::rsqrt(x);
}

}  // namespace

namespace mine {

__device__ float squares(float4 v, float) { return v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w; }

__device__ float squares(float4 v, __nv_bfloat16) {
  float sum = 0.0f;
  for (int i = 0; i < 4; ++i) {
    const float2 pair = __bfloat1622float2(reinterpret_cast<const __nv_bfloat162*>(&v)[i]);
    sum += pair.x * pair.x + pair.y * pair.y;
  }
  return sum;
}

template <typename T, int kThreads>
__global__ void __launch_bounds__(kThreads)
    kernel(const T* __restrict__ x, const T* weight, T* y, int rows, int width, float eps) {
  extern __shared__ __align__(16) float4 row[];
  __shared__ float total;
  for (int r = blockIdx.x; r < rows; r += gridDim.x) {
    if (threadIdx.x == 0) total = 0.0f;
    __syncthreads();
    float sum = 0.0f;
    for (int i = threadIdx.x; i < width * sizeof(T) / 16; i += kThreads) {
      row[i] = __ldg(reinterpret_cast<const float4*>(x + r * width) + i);
      sum += squares(row[i], T{});
    }
    sum = warp_total<32>(sum);
    if (threadIdx.x % warpSize == 0) atomicAdd(&total, sum);
    __syncthreads();
    for (int i = threadIdx.x; i < width; i += kThreads) {
      y[r * width + i] =
          float((&reinterpret_cast<T&>(row))[i]) * rsqrtf(total / width + eps) * float(weight[i]);
    }
    __syncthreads();
  }
}

template <typename T>
int resident_blocks(size_t shared_bytes) {
  int device, multiprocessors, blocks = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel<T, 64>, 64, shared_bytes);
  return blocks * multiprocessors;
}

}  // namespace mine

#define EXPORT(name, T)                                                                      \
  extern "C" void name(const T* x, const T* w, T* y, int64_t rows, int64_t width, float eps, \
                       cudaStream_t stream) {                                                \
    const int blocks = mine::resident_blocks<T>(width * sizeof(T));                          \
    mine::kernel<T, 2 * 32>                                                                  \
        <<<dim3(blocks), 64, width * sizeof(T), stream>>>(x, w, y, rows, (int)width, eps);   \
  }

// Left over from trying the kernel by itself.
int main() {
  float *device, host = 1.0f;
  cudaMalloc(&device, sizeof host);
  cudaMemset(device, 0, sizeof host);
  return cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost);
}

EXPORT(rms_norm_fp32, float)
EXPORT(rms_norm_bf16, __nv_bfloat16)
