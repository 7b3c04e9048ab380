// The rest of the CUDA runtime's host side: errors, memory, and questions about the device.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "launch.h"

namespace emulator {

constexpr int kMultiprocessors = 4;  // few, so that small inputs already make persistent kernels loop

// Otherwise much like an A100, with an H100's shared memory.
inline cudaDeviceProp describe_device() {
  cudaDeviceProp device{};
  strcpy(device.name, "emulated");
  device.major = 8;
  device.multiProcessorCount = kMultiprocessors;
  device.warpSize = warpSize;
  device.maxThreadsPerBlock = device.maxThreadsDim[0] = device.maxThreadsDim[1] = 1024;
  device.maxThreadsDim[2] = 64;
  device.maxGridSize[0] = INT32_MAX;
  device.maxGridSize[1] = device.maxGridSize[2] = 65535;
  device.maxThreadsPerMultiProcessor = 2048;
  device.maxBlocksPerMultiProcessor = 32;
  device.regsPerBlock = device.regsPerMultiprocessor = 65536;
  device.sharedMemPerBlock = kDefaultSharedBytes;
  device.sharedMemPerBlockOptin = kMaxSharedBytes;
  device.reservedSharedMemPerBlock = 1024;
  device.sharedMemPerMultiprocessor = kMaxSharedBytes + 1024;
  device.totalGlobalMem = size_t{40} << 30;
  device.totalConstMem = 65536;
  device.l2CacheSize = 40 << 20;
  device.memoryBusWidth = 5120;
  return device;
}

inline bool touches_memory() { return !controls->listener; }

}  // namespace emulator

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) { return error ? "an error" : "no error"; }
inline const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaErrorUnknown" : "cudaSuccess"; }

inline cudaError_t cudaMalloc(void** address, size_t bytes) {
  *address = aligned_alloc(256, bytes / 256 * 256 + 256);
  if (*address && emulator::touches_memory()) memset(*address, 0xff, bytes);
  return *address ? cudaSuccess : cudaErrorMemoryAllocation;
}
inline cudaError_t cudaFree(void* address) { return free(address), cudaSuccess; }
inline cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return cudaFree(address); }
inline cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

// Each takes a pointer of any type.
#define EMULATOR_ALLOCATOR(name, ...)                                    \
  inline cudaError_t name(void** address, size_t bytes, ##__VA_ARGS__) { \
    return cudaMalloc(address, bytes);                                   \
  }                                                                      \
  template <typename T, typename... Options>                             \
  cudaError_t name(T** address, size_t bytes, Options...) {              \
    return cudaMalloc(reinterpret_cast<void**>(address), bytes);         \
  }
EMULATOR_ALLOCATOR(cudaMallocAsync, cudaStream_t)
EMULATOR_ALLOCATOR(cudaMallocHost)
EMULATOR_ALLOCATOR(cudaMallocManaged, unsigned)
EMULATOR_ALLOCATOR(cudaHostAlloc, unsigned)
template <typename T>
cudaError_t cudaMalloc(T** address, size_t bytes) {
  return cudaMalloc(reinterpret_cast<void**>(address), bytes);
}

inline cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  emulator::enqueue(stream);
  if (emulator::touches_memory()) memset(address, value, bytes);
  return cudaSuccess;
}
inline cudaError_t cudaMemset(void* address, int value, size_t bytes) {
  return cudaMemsetAsync(address, value, bytes, nullptr);
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t stream) {
  emulator::enqueue(stream);
  if (emulator::touches_memory()) memmove(to, from, bytes);
  return cudaSuccess;
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  // What comes from the host does not depend on the caller's work.
  cudaMemcpyAsync(to, from, bytes, kind, kind == cudaMemcpyHostToDevice ? emulator::caller_stream : nullptr);
  return kind == cudaMemcpyDeviceToDevice ? cudaSuccess : cudaStreamSynchronize(nullptr);
}

// A __constant__ or __device__ variable is an ordinary one here.
template <typename T>
cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
  return *address = const_cast<void*>(static_cast<const void*>(&symbol)), cudaSuccess;
}
namespace emulator {
template <typename T>
char* within(const T& symbol, size_t offset, size_t& bytes) {
  if (offset + bytes > sizeof(T)) {
    report("a copy of " + std::to_string(bytes) + " bytes, past the end of a symbol of " +
           std::to_string(sizeof(T)));
    bytes = 0;
  }
  return const_cast<char*>(reinterpret_cast<const char*>(&symbol)) + offset;
}
}  // namespace emulator
template <typename T>
cudaError_t cudaMemcpyToSymbolAsync(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind kind = cudaMemcpyHostToDevice,
                                    cudaStream_t stream = nullptr) {
  char* to = emulator::within(symbol, offset, bytes);
  return cudaMemcpyAsync(to, from, bytes, kind, stream);
}
template <typename T>
cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  char* to = emulator::within(symbol, offset, bytes);
  return cudaMemcpy(to, from, bytes, kind);
}
template <typename T>
cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  const char* from = emulator::within(symbol, offset, bytes);
  return cudaMemcpy(to, from, bytes, kind);
}

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    emulator::shared_limit = std::clamp<size_t>(value, emulator::shared_limit, emulator::kMaxSharedBytes);
  }
  return cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024, attributes->numRegs = 32;
  attributes->maxDynamicSharedSizeBytes = emulator::shared_limit;
  return cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel, cudaFuncCache) {
  return cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, size_t bytes) {
  return *blocks = bytes <= emulator::kMaxSharedBytes, cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, Kernel, size_t = 0, int limit = 0) {
  return *blocks = emulator::kMultiprocessors, *threads = limit ? std::min(limit, 256) : 256, cudaSuccess;
}

inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaProfilerStart() { return cudaSuccess; }
inline cudaError_t cudaProfilerStop() { return cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
inline cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return *properties = emulator::describe_device(), cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const cudaDeviceProp device = emulator::describe_device();
  const std::pair<cudaDeviceAttr, size_t> known[] = {
      {cudaDevAttrComputeCapabilityMajor, device.major},
      {cudaDevAttrComputeCapabilityMinor, device.minor},
      {cudaDevAttrMultiProcessorCount, device.multiProcessorCount},
      {cudaDevAttrWarpSize, device.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, device.maxThreadsPerBlock},
      {cudaDevAttrMaxBlockDimX, device.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, device.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, device.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, device.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, device.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, device.maxGridSize[2]},
      {cudaDevAttrMaxThreadsPerMultiProcessor, device.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, device.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxRegistersPerBlock, device.regsPerBlock},
      {cudaDevAttrMaxRegistersPerMultiprocessor, device.regsPerMultiprocessor},
      {cudaDevAttrMaxSharedMemoryPerBlock, device.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, device.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, device.sharedMemPerMultiprocessor},
      {cudaDevAttrL2CacheSize, device.l2CacheSize},
      {cudaDevAttrCooperativeLaunch, false},
      {cudaDevAttrClusterLaunch, false}};
  for (const auto& [each, answer] : known) {
    if (each == attribute) return *value = answer, cudaSuccess;
  }
  emulator::needs_a_gpu("cudaDeviceGetAttribute for that attribute");
  return *value = 1, cudaSuccess;
}
