// RoPE: (first, second) becomes (first * cos - second * sin, second * cos + first * sin).
//
// A block takes a token. A thread keeps to one column, so that its cos and sin serve all of its heads.
#include <cuda_bf16.h>

#include <cstdint>

template <typename T>
__global__ void rope_kernel(const T* __restrict__ x, const float* cos, const float* sin, T* __restrict__ y,
                            int heads, int half) {
  const int64_t token = blockIdx.x;
  for (int column = threadIdx.x; column < half; column += blockDim.x) {
    const float c = cos[token * half + column], s = sin[token * half + column];
#pragma unroll 4  // so that several heads' loads are in flight at once
    for (int head = threadIdx.y; head < heads; head += blockDim.y) {
      const int64_t at = (token * heads + head) * 2 * half + column;
      const float first = x[at], second = x[at + half];
      y[at] = T(first * c - second * s);
      y[at + half] = T(second * c + first * s);
    }
  }
}

extern "C" void rope_fp32(const float* x, const float* cos, const float* sin, float* y, int64_t tokens,
                          int64_t heads, int64_t width, cudaStream_t stream) {
  rope_kernel<<<tokens, dim3(64, 4), 0, stream>>>(x, cos, sin, y, heads, width / 2);
}

extern "C" void rope_bf16(const __nv_bfloat16* x, const float* cos, const float* sin, __nv_bfloat16* y,
                          int64_t tokens, int64_t heads, int64_t width, cudaStream_t stream) {
  rope_kernel<<<tokens, dim3(64, 4), 0, stream>>>(x, cos, sin, y, heads, width / 2);
}
