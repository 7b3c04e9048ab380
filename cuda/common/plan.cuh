// From run-time facts to a launch: the shape of a block, and the template arguments.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>

#include "cluster.cuh"
#include "row.cuh"

namespace workbench {

struct Plan {
  int packs;    // a thread
  int threads;  // a group
  int groups;   // a block
  int chunks;   // a row

  dim3 block() const { return dim3(threads, groups); }
};

template <typename Int>
constexpr Int ceil_div(Int a, std::common_type_t<Int> b) {
  return (a + b - 1) / b;
}

// Deals out a row at `packs` packs a thread, in as few chunks as groups of `max_threads` allow. Small
// groups are stacked, a row each, to make blocks of about `block_threads`.
inline Plan make_plan(const Columns& columns, int packs, int max_threads, int block_threads) {
  const int chunks = std::max(1, ceil_div(columns.packs, packs * max_threads));
  const int needed = std::max(ceil_div(columns.packs, packs * chunks), columns.edges);
  // Shuffles work on a power of two within a warp, or on whole warps.
  int threads = 1;
  while (threads < needed) threads += std::min(threads, kWarpSize);
  return {packs, threads, chunks == 1 ? std::max(1, block_threads / threads) : 1, chunks};
}

// For kernels that loop: each of a row's blocks takes `turns` chunks, one after another.
struct Walk {
  int threads;  // a group
  int groups;   // a block
  int blocks;   // a row
  int turns;

  dim3 block() const { return dim3(threads, groups); }
};

// As make_plan, for at most `max_blocks` blocks a row. The chunks shrink to fill the last turn.
inline Walk make_walk(const Columns& columns, int packs, int max_threads, int block_threads, int max_blocks) {
  const Plan plan = make_plan(columns, packs, max_threads, block_threads);
  if (plan.chunks <= max_blocks) return {plan.threads, plan.groups, plan.chunks, 1};
  const int turns = ceil_div(plan.chunks, max_blocks);
  const int threads = kWarpSize * ceil_div(columns.packs, kWarpSize * packs * turns * max_blocks);
  return {threads, 1, max_blocks, turns};
}

template <typename Args>
bool is_contiguous(const Args& args) {
  return args.layout.inner_size == 0 && args.layout.inner_stride == args.width;
}

// Whether any row of x, or of the other inputs, starts off a 16-byte boundary.
template <typename Args>
bool is_ragged(const Args& args, std::initializer_list<const void*> others) {
  const Layout& layout = args.layout;
  const int64_t steps = args.width | layout.inner_stride | layout.middle_stride | layout.outer_stride;
  return steps % pack_size(args.dtype) != 0 || !is_aligned(args.x) ||
         !std::all_of(others.begin(), others.end(), is_aligned);
}

// The with_ functions turn a value into a type and pass that on, so that a generic lambda can name the
// kernel instance.
template <typename Launch>
void with_type(Dtype dtype, Launch launch) {
  if (dtype == Dtype::fp32) return launch(float{});
  if (dtype == Dtype::bf16) return launch(__nv_bfloat16{});
  if (dtype == Dtype::fp16) return launch(__half{});
  throw std::logic_error("no kernel was built for this dtype");
}

// Passes a T and a W: the types of x and of the weight.
template <typename Args, typename Launch>
void with_types(const Args& args, Launch launch) {
  with_type(args.dtype, [&](auto x) { args.fp32_weight ? launch(x, float{}) : launch(x, x); });
}

template <auto kChoice, auto... kOthers, typename Value, typename Launch>
void with_one_of(Value value, Launch launch) {
  if (value == kChoice) return launch(std::integral_constant<Value, kChoice>{});
  if constexpr (sizeof...(kOthers) > 0) {
    with_one_of<kOthers...>(value, launch);
  } else {
    throw std::logic_error("no kernel was built for this launch plan");
  }
}

// As kernel<<<grid, block, shared_bytes, stream>>>, but each run of `cluster` blocks is scheduled together.
template <typename... Parameters, typename... Arguments>
void launch_clusters(void (*kernel)(Parameters...), dim3 grid, dim3 block, int cluster, size_t shared_bytes,
                     cudaStream_t stream, Arguments... arguments) {
  // Beyond these sizes a kernel must opt in.
  if (cluster > kPortableClusterSize)
    cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  if (shared_bytes > 32 * 1024)
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  cudaLaunchAttribute attribute{cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, &attribute, cluster > 1};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

// As kernel<<<grid, block, 0, stream>>>. With `overlaps`, which needs sm_90, the kernel's blocks may start
// once all those of the launch before it have called let_next_launch_start. That hides the delay of a launch.
template <typename... Parameters, typename... Arguments>
void launch_dependent(void (*kernel)(Parameters...), dim3 grid, dim3 block, bool overlaps,
                      cudaStream_t stream, Arguments... arguments) {
  cudaLaunchAttribute attribute{cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid, block, 0, stream, &attribute, overlaps};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

__device__ __forceinline__ void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns once the launch before this one has ended, and all that it wrote can be read.
__device__ __forceinline__ void await_earlier_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// How many clusters of `cluster` blocks can run at once, if a multiprocessor holds `resident` blocks. A
// cluster cannot span the GPU's groups of multiprocessors, and only the driver knows their sizes.
template <typename Kernel>
int count_clusters(Kernel kernel, dim3 block, int cluster, int resident, const Device& device) {
  const int at_most = resident * device.multiprocessors / cluster;
#ifdef __NVCC__
  if (cluster > 2) {
    if (cluster > kPortableClusterSize)
      cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    cudaLaunchAttribute attribute{cudaLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
    const cudaLaunchConfig_t config{dim3(cluster), block, 0, device.stream, &attribute, 1};
    int count = 0;
    if (cudaOccupancyMaxActiveClusters(&count, kernel, &config) == cudaSuccess)
      return std::min(count, at_most);
  }
#endif
  return at_most;
}

}  // namespace workbench
