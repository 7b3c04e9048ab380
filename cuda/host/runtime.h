// The host side of the CUDA runtime: launches, streams, memory and errors.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "scheduler.h"

namespace emulator {

constexpr int kMultiprocessors = 4;  // few, so that small inputs already make persistent kernels loop

inline size_t shared_limit = kDefaultSharedBytes;
inline std::mutex one_launch_at_a_time;

// All work is done at once, but only the caller's stream would be ordered with the caller's work on a GPU.
// Another stream is safe between two waits for the device.
inline const cudaStream_t caller_stream = reinterpret_cast<cudaStream_t>(0x57);
inline bool inputs_awaited = false, outputs_awaited = true;
inline void report_stream() { report("stream: work was launched on another stream than the one passed in"); }

inline void enqueue(cudaStream_t stream) {
  if (stream == caller_stream) return;
  if (!inputs_awaited) report_stream();
  outputs_awaited = false;
}

struct Launch {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;

  Launch(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {}

  void run(const std::function<void()>& body) const {
    const std::lock_guard<std::mutex> lock(one_launch_at_a_time);
    const uint64_t threads = uint64_t{block.x} * block.y * block.z,
                   blocks = uint64_t{grid.x} * grid.y * grid.z;
    if (threads < 1 || threads > 1024 || block.z > 64)
      report("a block of " + std::to_string(threads) + " threads");
    if (blocks < 1 || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535)
      report("a grid outside CUDA's limits");
    if (shared_bytes > shared_limit)
      report(std::to_string(shared_bytes) + " bytes of shared memory, over the limit");
    enqueue(stream);

    const std::string chosen = getenv("WORKBENCH_SCHEDULE") ?: "";
    reversed = chosen == "reversed", interleaved = chosen == "interleaved";
    find_static_shared();
    gridDim = grid, blockDim = block;
    for (uint64_t i = 0; i < blocks && fault.empty(); ++i) {
      const uint64_t b = reversed ? blocks - 1 - i : i;
      blockIdx = {unsigned(b % grid.x), unsigned(b / grid.x % grid.y), unsigned(b / grid.x / grid.y)};
      poison_shared(shared_bytes);
      run_block(body);
      if (const char* overrun = shared_overrun(shared_bytes)) report(overrun);
    }
  }
};

// The rewrite puts this at the start of a kernel that has __launch_bounds__.
inline void check_launch_bounds(unsigned limit, int = 0, int = 0) {
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  if (limit && threads > limit)
    report("a block of " + std::to_string(threads) + " threads, over the kernel's __launch_bounds__");
}

}  // namespace emulator

// Ends a call: returns its fault, or an empty string, and makes ready for the next.
extern "C" __attribute__((used)) inline const char* emulator_finish() {
  static std::string last;
  if (!emulator::outputs_awaited) emulator::report_stream();
  emulator::inputs_awaited = false, emulator::outputs_awaited = true;
  last = std::move(emulator::fault), emulator::fault.clear();
  return last.c_str();
}

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }

inline cudaError_t cudaDeviceSynchronize() {
  return emulator::inputs_awaited = emulator::outputs_awaited = true, cudaSuccess;
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return (stream == emulator::caller_stream ? emulator::inputs_awaited : emulator::outputs_awaited) = true,
                                                                         cudaSuccess;
}
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = nullptr, cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return cudaStreamCreate(stream);
}
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

inline cudaError_t cudaMalloc(void** address, size_t bytes) {
  return *address = memset(aligned_alloc(256, bytes / 256 * 256 + 256), 0xff, bytes), cudaSuccess;
}
inline cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t) {
  return cudaMalloc(address, bytes);
}
template <typename T>
cudaError_t cudaMalloc(T** address, size_t bytes) {
  return cudaMalloc(reinterpret_cast<void**>(address), bytes);
}
template <typename T>
cudaError_t cudaMallocAsync(T** address, size_t bytes, cudaStream_t) {
  return cudaMalloc(address, bytes);
}
inline cudaError_t cudaFree(void* address) { return free(address), cudaSuccess; }
inline cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return cudaFree(address); }
inline cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  return emulator::enqueue(stream), memset(address, value, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t stream) {
  return emulator::enqueue(stream), memmove(to, from, bytes), cudaSuccess;
}

template <typename Kernel, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel, Arguments... arguments) {
  if (config->numAttrs != 0)
    emulator::report("unsupported: the emulator has no clusters or other launch attributes");
  emulator::Launch(config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream).run([&] {
    kernel(arguments...);
  });
  return cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    emulator::shared_limit = std::clamp<size_t>(value, emulator::shared_limit, emulator::kMaxSharedBytes);
  }
  return cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, size_t) {
  return *blocks = 1, cudaSuccess;
}
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  static const std::map<cudaDeviceAttr, int> known = {
      {cudaDevAttrMultiProcessorCount, emulator::kMultiprocessors},
      {cudaDevAttrMaxThreadsPerBlock, 1024},
      {cudaDevAttrWarpSize, warpSize},
      {cudaDevAttrMaxSharedMemoryPerBlock, emulator::kDefaultSharedBytes},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, emulator::kMaxSharedBytes}};
  if (!known.count(attribute))
    emulator::report("unsupported: the emulator does not know that device attribute");
  return *value = known.count(attribute) ? known.at(attribute) : 1, cudaSuccess;
}
