// SwiGLU: y = gate * sigmoid(gate) * up.
//
// No element depends on another, so the tensors are taken as flat. A thread moves 16 bytes of each.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

constexpr int kThreads = 256;

template <typename T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);
  T at[kSize];
};

__device__ float swiglu(float gate, float up) { return __fdividef(gate, 1.0f + __expf(-gate)) * up; }

template <typename T>
__global__ void swiglu_kernel(const T* gate, const T* up, T* y, int64_t count) {
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * Pack<T>::kSize;
  if (first + Pack<T>::kSize > count) {  // the tail, which fills no pack
    for (int64_t i = first; i < count; ++i) y[i] = T(swiglu(gate[i], up[i]));
    return;
  }
  const Pack<T> gates = *reinterpret_cast<const Pack<T>*>(gate + first);
  const Pack<T> ups = *reinterpret_cast<const Pack<T>*>(up + first);
  Pack<T> result;
  for (int i = 0; i < Pack<T>::kSize; ++i) result.at[i] = T(swiglu(gates.at[i], ups.at[i]));
  *reinterpret_cast<Pack<T>*>(y + first) = result;
}

template <typename T>
void launch(const T* gate, const T* up, T* y, int64_t count, cudaStream_t stream) {
  constexpr int kBlock = kThreads * Pack<T>::kSize;
  swiglu_kernel<<<(count + kBlock - 1) / kBlock, kThreads, 0, stream>>>(gate, up, y, count);
}

// The inputs, the outputs, the shape's numbers, and the stream.
extern "C" void swiglu_fp32(const float* gate, const float* up, float* y, int64_t rows, int64_t width,
                            cudaStream_t stream) {
  launch(gate, up, y, rows * width, stream);
}

extern "C" void swiglu_bf16(const __nv_bfloat16* gate, const __nv_bfloat16* up, __nv_bfloat16* y,
                            int64_t rows, int64_t width, cudaStream_t stream) {
  launch(gate, up, y, rows * width, stream);
}

extern "C" void swiglu_fp16(const __half* gate, const __half* up, __half* y, int64_t rows, int64_t width,
                            cudaStream_t stream) {
  launch(gate, up, y, rows * width, stream);
}
