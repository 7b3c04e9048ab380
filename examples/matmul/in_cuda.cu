// c = a @ b, with a of m x k and b of k x n.
//
// A block owns a tile of c and walks along k, through shared memory. Each thread keeps 4 x 4 sums, so that a
// value read from there is used four times. It leaves the tensor cores idle, which its twin does not.
#include <cuda_bf16.h>

#include <cstdint>

constexpr int kTile = 64, kStep = 16, kOwn = 4, kSide = kTile / kOwn;

template <typename T>
__global__ void matmul_kernel(const T* a, const T* b, T* c, int64_t m, int64_t n, int64_t k) {
  __shared__ float a_tile[kStep][kTile + kOwn], b_tile[kStep][kTile];  // the padding spreads a over the banks
  const int64_t across = (n + kTile - 1) / kTile;
  const int64_t top = blockIdx.x / across * kTile, left = blockIdx.x % across * kTile;

  float sums[kOwn][kOwn] = {};
  for (int64_t start = 0; start < k; start += kStep) {
    for (int i = threadIdx.y * kSide + threadIdx.x; i < kTile * kStep; i += kSide * kSide) {
      const int64_t row = top + i / kStep, a_at = start + i % kStep;
      const int64_t column = left + i % kTile, b_at = start + i / kTile;
      a_tile[i % kStep][i / kStep] = row < m && a_at < k ? float(a[row * k + a_at]) : 0.0f;
      b_tile[i / kTile][i % kTile] = column < n && b_at < k ? float(b[b_at * n + column]) : 0.0f;
    }
    __syncthreads();  // both tiles are whole before they are used
    for (int step = 0; step < kStep; ++step) {
      for (int i = 0; i < kOwn; ++i) {
        for (int j = 0; j < kOwn; ++j) {
          sums[i][j] += a_tile[step][threadIdx.y * kOwn + i] * b_tile[step][threadIdx.x * kOwn + j];
        }
      }
    }
    __syncthreads();  // and used up before the next ones replace them
  }

  for (int i = 0; i < kOwn; ++i) {
    for (int j = 0; j < kOwn; ++j) {
      const int64_t row = top + threadIdx.y * kOwn + i, column = left + threadIdx.x * kOwn + j;
      if (row < m && column < n) c[row * n + column] = T(sums[i][j]);
    }
  }
}

template <typename T>
void launch(const T* a, const T* b, T* c, int64_t m, int64_t n, int64_t k, cudaStream_t stream) {
  const int64_t tiles = (m + kTile - 1) / kTile * ((n + kTile - 1) / kTile);
  matmul_kernel<<<tiles, dim3(kSide, kSide), 0, stream>>>(a, b, c, m, n, k);
}

extern "C" void matmul_fp32(const float* a, const float* b, float* c, int64_t m, int64_t n, int64_t k,
                            cudaStream_t stream) {
  launch(a, b, c, m, n, k, stream);
}

extern "C" void matmul_bf16(const __nv_bfloat16* a, const __nv_bfloat16* b, __nv_bfloat16* c, int64_t m,
                            int64_t n, int64_t k, cudaStream_t stream) {
  launch(a, b, c, m, n, k, stream);
}
