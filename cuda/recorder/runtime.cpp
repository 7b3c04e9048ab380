// Takes the place of the CUDA runtime's launch functions, so that `explain` can run a library's real host
// code with no GPU and learn which kernels it would launch, and how.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <sstream>
#include <string>

namespace {

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
} pushed;

std::ostringstream launches;

// A function, since kernels are registered before this file's globals are constructed.
std::map<const void*, std::string>& names() {
  static std::map<const void*, std::string> names;
  return names;
}

cudaError_t record(const void* kernel, dim3 grid, dim3 block, size_t shared_bytes, unsigned cluster = 1) {
  launches << names()[kernel];
  for (dim3 size : {grid, block}) launches << ' ' << size.x << ' ' << size.y << ' ' << size.z;
  launches << ' ' << shared_bytes << ' ' << cluster << '\n';
  return cudaSuccess;
}

}  // namespace

extern "C" {

// A line for each launch since the last call: the name, the grid, the block, shared bytes, cluster size.
const char* recorded_launches() {
  static std::string text;
  text = launches.str();
  launches.str("");
  return text.c_str();
}

void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name, int, uint3*, uint3*, dim3*,
                            dim3*, int*) {
  names()[kernel] = name;
}

// What nvcc makes of <<<...>>>.
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void*) {
  return pushed = {grid, block, shared_bytes}, 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void*) {
  return *grid = pushed.grid, *block = pushed.block, *shared_bytes = pushed.shared_bytes, cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** handle, const void* kernel) { return *handle = kernel, cudaSuccess; }
cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t shared_bytes,
                               cudaStream_t) {
  return record(kernel, grid, block, shared_bytes);
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t shared_bytes,
                             cudaStream_t) {
  return record(kernel, grid, block, shared_bytes);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  unsigned cluster = 1;
  for (const cudaLaunchAttribute* a = config->attrs; a != config->attrs + config->numAttrs; ++a) {
    if (a->id == cudaLaunchAttributeClusterDimension)
      cluster = a->val.clusterDim.x * a->val.clusterDim.y * a->val.clusterDim.z;
  }
  return record(kernel, config->gridDim, config->blockDim, config->dynamicSmemBytes, cluster);
}

// Calls that a launcher may make on the way, and check.
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaMemset(void*, int, size_t) { return cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaOccupancyMaxActiveClusters(int*, const void*, const cudaLaunchConfig_t*) {
  return cudaErrorNotSupported;
}

static int multiprocessors;
static cudaDeviceProp assumed;
void assume_multiprocessors(int count) { multiprocessors = count; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
void assume_device(int major, int minor, int shared_bytes) {
  assumed.major = major, assumed.minor = minor;
  assumed.sharedMemPerBlockOptin = assumed.sharedMemPerMultiprocessor = shared_bytes;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int) {
  *device = assumed;
  device->multiProcessorCount = multiprocessors;
  device->warpSize = 32, device->maxThreadsPerBlock = 1024, device->maxThreadsPerMultiProcessor = 2048;
  device->maxGridSize[0] = INT32_MAX, device->maxGridSize[1] = device->maxGridSize[2] = 65535;
  device->sharedMemPerBlock = 48 * 1024;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  if (attribute != cudaDevAttrMultiProcessorCount) return cudaErrorNotSupported;
  return *value = multiprocessors, cudaSuccess;
}
}
