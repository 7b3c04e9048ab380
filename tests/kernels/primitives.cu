// Kernels that check what CUDA and its libraries promise. They run on a GPU as they do in the emulator, so a
// GPU confirms that the emulator is held to the right answers. Each leaves the line of a failed check in
// `failed`.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <device_launch_parameters.h>

#include <cub/cub.cuh>
#include <cuda/atomic>
#include <cuda/functional>
#include <cuda/std/array>
#include <cuda/std/limits>
#include <string>

namespace cg = cooperative_groups;

#define EXPECT(...) \
  if (!(__VA_ARGS__)) atomicCAS(failed, 0, __LINE__)

constexpr int kThreads = 96;
constexpr unsigned kAll = 0xffffffff;

struct Moments {
  float count, sum, squares;
};
struct AddMoments {
  __device__ Moments operator()(const Moments& a, const Moments& b) const {
    return {a.count + b.count, a.sum + b.sum, a.squares + b.squares};
  }
};

__global__ void votes(int* failed) {
  const int t = threadIdx.x, lane = t % 32;
  const unsigned even = __ballot_sync(kAll, lane % 2 == 0);
  EXPECT(even == 0x55555555);
  EXPECT(__any_sync(kAll, lane == 31));
  EXPECT(!__all_sync(kAll, lane != 31));
  EXPECT(__match_any_sync(kAll, lane / 8) == 0xffu << lane / 8 * 8);
  EXPECT(__reduce_add_sync(kAll, lane) == 496);
  EXPECT(__shfl_xor_sync(kAll, double(lane), 16, 16) == (lane < 16 ? lane : lane - 16));
  if (lane % 2 == 0) EXPECT(__shfl_sync(even, lane, 30) == 30);
  EXPECT(__shfl_sync(kAll, lane, 2) == 2);  // the odd lanes are here while the even ones are still above
  EXPECT(__activemask() >> lane & 1);
  EXPECT(__syncthreads_count(t < 40) == 40);
  EXPECT(__syncthreads_or(t == 95));
  EXPECT(!__syncthreads_and(t != 95));
}

__global__ void atomics(int* failed) {
  __shared__ int least, most, left;
  __shared__ unsigned bits, wrapped, by_reference;
  __shared__ float by_swapping;
  __shared__ __half2 pair;
  const int t = threadIdx.x;
  if (t == 0) {
    least = most = 50, left = 1000, bits = wrapped = by_reference = 0, by_swapping = 0;
    pair = __float2half2_rn(0);
  }
  __syncthreads();
  atomicMin(&least, t), atomicMax(&most, t), atomicSub(&left, 1);
  atomicOr(&bits, 1u << t % 8), atomicInc(&wrapped, 9), atomicAdd(&pair, __floats2half2_rn(1, 2));
  cuda::atomic_ref<unsigned, cuda::thread_scope_block>(by_reference).fetch_add(2, cuda::memory_order_relaxed);
  int* word = reinterpret_cast<int*>(&by_swapping);
  for (int seen = 0, old; (old = atomicCAS(word, seen, __float_as_int(__int_as_float(seen) + 1))) != seen;)
    seen = old;
  __syncthreads();
  EXPECT(least == 0 && most == 95 && left == 904 && bits == 0xff && wrapped == 6);
  EXPECT(by_reference == 192 && by_swapping == 96 && __high2float(pair) == 192);
}

__global__ void arithmetic(int* failed) {
  EXPECT(__half2float(hrsqrt(__float2half(4))) == 0.5f);
  EXPECT(__high2float(h2exp2(__floats2bfloat162_rn(1, 3))) == 8);
  EXPECT(__half2float(__hfma_relu(__float2half(-2), __float2half(3), __float2half(1))) == 0);
  EXPECT(__float2int_rn(2.5f) == 2 && __float2int_rz(3e10f) == INT_MAX && __float2uint_rn(-1) == 0);
  EXPECT(__brev(1) == 0x80000000 && __byte_perm(0x33221100, 0x77665544, 0x0257) == 0x00225577);
  EXPECT(__umulhi(1u << 31, 6) == 3 && __dp4a(0x01ff0203, 0x01010101, 10) == 15);
  EXPECT(max(1, 2u) == 2 && min(NAN, 1.0f) == 1 && sizeof(rsqrt(4.0f)) == 4);
  const cuda::std::array<float, 2> ends{cuda::std::numeric_limits<float>::lowest(), 1};
  EXPECT(ends[0] == -FLT_MAX);
}

__global__ void groups(int* failed, const int* numbers) {
  const cg::thread_block block = cg::this_thread_block();
  const cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  const auto eight = cg::tiled_partition<8>(warp);
  const int t = block.thread_rank(), rank = eight.thread_rank();
  EXPECT(warp.meta_group_rank() == t / 32 && warp.meta_group_size() == 3 &&
         eight.meta_group_rank() == t % 32 / 8);
  EXPECT(cg::this_grid().thread_rank() == blockIdx.x * kThreads + t &&
         cg::this_grid().size() == 2 * kThreads);
  EXPECT(cg::reduce(eight, t, cg::greater<int>()) == (t | 7));
  EXPECT(cg::reduce(warp, Moments{1, 2, 3}, AddMoments()).squares == 96);
  EXPECT(cg::exclusive_scan(eight, 2) == 2 * rank);
  EXPECT(cg::inclusive_scan(eight, t, cg::less<int>()) == t - rank);
  EXPECT(eight.shfl_down(t, 3) == (rank < 5 ? t + 3 : t));
  EXPECT(eight.ballot(rank == 1) == 2);
  const auto side = cg::binary_partition(warp, t % 4 == 0);
  EXPECT(cg::reduce(side, 1, cg::plus<int>()) == (t % 4 == 0 ? 8 : 24));

  __shared__ __align__(16) int copied[kThreads], staged[kThreads];
  cg::memcpy_async(block, copied, numbers, sizeof copied);
  cg::wait(block);
  EXPECT(copied[95 - t] == 95 - t);
  __pipeline_memcpy_async(&staged[t], &numbers[t], 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  EXPECT(staged[t] == t);
}

struct RunningTotal {
  int total;
  __device__ int operator()(int block_total) { return (total += block_total) - block_total; }
};

__global__ void cub_sums(int* failed) {
  using Reduce = cub::BlockReduce<Moments, 1024>;
  using Best = cub::BlockReduce<cub::KeyValuePair<int, float>, kThreads>;
  using Scan = cub::BlockScan<int, kThreads>;
  __shared__ union {
    Reduce::TempStorage reduce;
    Best::TempStorage best;
    Scan::TempStorage scan;
  } storage;
  __shared__ cub::WarpReduce<int, 16>::TempStorage halves[6];
  __shared__ cub::WarpScan<int>::TempStorage warps[3];
  const int t = threadIdx.x;

  const Moments moments = Reduce(storage.reduce).Reduce(Moments{1, float(t), 0}, AddMoments(), 70);
  if (t == 0) EXPECT(moments.count == 70 && moments.sum == 2415);
  __syncthreads();
  const auto best = Best(storage.best).Reduce(cub::KeyValuePair<int, float>(t, t % 50), cub::ArgMax());
  if (t == 0) EXPECT(best.key == 49);
  __syncthreads();

  int items[2] = {1, 2}, total, running;
  Scan(storage.scan).ExclusiveSum(items, items, total);
  EXPECT(items[0] == 3 * t && items[1] == 3 * t + 1 && total == 288);
  __syncthreads();
  RunningTotal prefix{100};
  Scan(storage.scan).InclusiveSum(1, running, prefix);
  EXPECT(running == 101 + t);
  __syncthreads();
  Scan(storage.scan).ExclusiveScan(t, running, 10, cuda::maximum<>());
  EXPECT(running == max(10, t - 1));

  const int half_total = cub::WarpReduce<int, 16>(halves[t / 16]).Sum(t % 16);
  if (t % 16 == 0) EXPECT(half_total == 120);
  cub::WarpScan<int>(warps[t / 32]).InclusiveSum(2, running);
  EXPECT(running == 2 * (t % 32 + 1));
}

__global__ void cub_movement(int* failed, const int* numbers) {
  using Load = cub::BlockLoad<int, kThreads, 2, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Store = cub::BlockStore<int, kThreads, 2, cub::BLOCK_STORE_STRIPED>;
  using Exchange = cub::BlockExchange<int, kThreads, 2>;
  using Sort = cub::BlockRadixSort<float, kThreads, 2, int>;
  static_assert(sizeof(Load::TempStorage) % sizeof(float4) == 0);
  __shared__ Load::TempStorage load;
  __shared__ Store::TempStorage store;
  __shared__ Exchange::TempStorage exchange;
  __shared__ Sort::TempStorage sort;
  __shared__ int stored[2 * kThreads];
  const int t = threadIdx.x;
  int items[2];
  Load(load).Load(numbers, items, 95, -1);
  EXPECT(items[0] == (2 * t < 95 ? 2 * t : -1) && items[1] == (2 * t + 1 < 95 ? 2 * t + 1 : -1));
  Exchange(exchange).BlockedToStriped(items, items);
  Store(store).Store(stored, items);
  __syncthreads();
  EXPECT(stored[t] == (t < 95 ? t : -1));

  float keys[2] = {float(t - 48), -1000.0f};
  int values[2] = {t, t};
  Sort(sort).SortDescendingBlockedToStriped(keys, values);
  EXPECT(keys[0] == 47 - t && values[0] == 95 - t && values[1] == t);
}

__constant__ int table[4];

template <int kExtra>
__global__ void launched(int* failed, int first, const int* nothing, int2 pair) {
  extern __shared__ int rows[][4];
  rows[threadIdx.x][3] = first;
  __syncthreads();
  EXPECT(rows[1][3] == 1 && !nothing && pair.y + kExtra == table[3]);
}

__global__ void in_step(int* failed) {
  __shared__ volatile int sums[64];
  const int t = threadIdx.x;
  sums[t] = 1, sums[t + 32] = 1;
  __syncwarp();
#pragma unroll
  for (int delta = 32; delta > 0; delta /= 2) sums[t] += sums[t + delta];
  if (t == 0) EXPECT(sums[0] == 64);
}

__device__ __noinline__ float only_on_a_gpu(float x) {
  asm volatile("ex2.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
__global__ void ptx(int* failed) { EXPECT(fabsf(only_on_a_gpu(3) - 8) < 1e-3f); }

// The first reduction's totals may be overwritten before thread 0 has read them.
__global__ void storage_used_again(int* failed) {
  using Reduce = cub::BlockReduce<int, kThreads>;
  __shared__ Reduce::TempStorage storage;
  const int ones = Reduce(storage).Sum(1), twos = Reduce(storage).Sum(2);
  if (threadIdx.x == 0) EXPECT(ones == 96 && twos == 192);
}

__global__ void total_in_every_thread(int* failed) { EXPECT(cub::BlockReduce<int, kThreads>().Sum(1) == 96); }

__global__ void copy_not_awaited(int* failed, const int* numbers) {
  __shared__ int staged[kThreads];
  __pipeline_memcpy_async(&staged[threadIdx.x], &numbers[threadIdx.x], 4);
  __pipeline_commit();
  __syncthreads();
  EXPECT(staged[threadIdx.x] == threadIdx.x);
}

__global__ void asserts(int*) { assert(threadIdx.x < 40); }
__global__ void whole_grid(int*) { cg::this_grid().sync(); }
__global__ void marks(int* failed) { *failed = -1; }

void on_own_stream(int* failed, cudaStream_t stream, bool waits_first, bool is_awaited) {
  cudaStream_t own;
  cudaEvent_t start, end;
  cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
  cudaEventCreate(&start), cudaEventCreate(&end);
  cudaEventRecord(start, stream);
  if (waits_first) cudaStreamWaitEvent(own, start);
  votes<<<1, kThreads, 0, own>>>(failed);
  cudaEventRecord(end, own);
  if (is_awaited) cudaStreamWaitEvent(stream, end);
  cudaEventDestroy(start), cudaEventDestroy(end), cudaStreamDestroy(own);
}

// `numbers` counts from 0 to 95. Returns how many launches the name stands for.
extern "C" int check(const char* chosen, int* failed, const int* numbers, cudaStream_t stream) {
  const std::string name = chosen;
  int count = 0;
#define OFFER(kernel, ...) \
  if (name == #kernel) ++count, kernel<<<2, kThreads, 0, stream>>>(__VA_ARGS__)
  OFFER(votes, failed);
  OFFER(atomics, failed);
  OFFER(arithmetic, failed);
  OFFER(groups, failed, numbers);
  OFFER(cub_sums, failed);
  OFFER(cub_movement, failed, numbers);
  OFFER(ptx, failed);
  OFFER(storage_used_again, failed);
  OFFER(total_in_every_thread, failed);
  OFFER(copy_not_awaited, failed, numbers);
  OFFER(asserts, failed);
  OFFER(whole_grid, failed);
  if (name == "in_step") ++count, in_step<<<1, 32, 0, stream>>>(failed);
  if (name == "launches") {
    cudaDeviceProp device;
    cudaGetDeviceProperties(&device, 0);
    cudaMemcpyToSymbolAsync(table, numbers + 4, sizeof table, 0, cudaMemcpyDeviceToDevice, stream);
    // An argument is computed once, and not in each thread.
    launched<(kThreads > 1) + 1><<<1, device.warpSize, 512, stream>>>(failed, ++count, 0, {4, 5});
  }
  if (name == "ordered_by_events") ++count, on_own_stream(failed, stream, true, true);
  if (name == "starts_early") ++count, on_own_stream(failed, stream, false, true);
  if (name == "ends_late") ++count, on_own_stream(failed, stream, true, false);
  if (name == "default_stream") ++count, votes<<<1, kThreads>>>(failed);
  if (name == "marks") {
    cudaMemsetAsync(failed, 1, sizeof(int), stream);
    ++count, marks<<<dim3(70000, 2), 1, 0, stream>>>(failed);
  }
  if (name == "too_tall") ++count, marks<<<dim3(1, 70000), 1, 0, stream>>>(failed);
  return count;
}
