// Stands in for torch's headers about streams, devices and CUDA's errors. There is one device, which is the
// CPU.
// The emulator uses it, and so does `explain`.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/Exception.h>
#include <cuda_runtime.h>

#include <optional>

#define C10_CUDA_CHECK(call)                                                            \
  do {                                                                                  \
    const cudaError_t returned = (call);                                                \
    TORCH_CHECK(returned == cudaSuccess, "CUDA error: ", cudaGetErrorString(returned)); \
  } while (false)
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define C10_CUDA_CHECK_WARN(call) static_cast<void>(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

namespace c10::cuda {
// torch's own library has functions of the same names.
inline namespace emulated {

class CUDAStream {
 public:
  explicit CUDAStream(cudaStream_t stream) : stream_(stream) {}
  operator cudaStream_t() const { return stream_; }
  cudaStream_t stream() const { return stream_; }
  DeviceIndex device_index() const { return 0; }
  void synchronize() const { cudaStreamSynchronize(stream_); }

 private:
  cudaStream_t stream_;
};

inline std::optional<CUDAStream> guarded_stream;

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) {
#ifdef WORKBENCH_EMULATED
  return guarded_stream.value_or(CUDAStream(emulator::current_stream()));
#else
  return CUDAStream(nullptr);
#endif
}
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return CUDAStream(nullptr); }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return CUDAStream(stream);
}

class CUDAStreamGuard {
 public:
  explicit CUDAStreamGuard(CUDAStream stream) : before_(guarded_stream) { guarded_stream = stream; }
  ~CUDAStreamGuard() { guarded_stream = before_; }

 private:
  std::optional<CUDAStream> before_;
};

struct CUDAGuard {
  template <typename... Device>
  explicit CUDAGuard(const Device&...) {}
  void set_device(Device) {}
  void set_index(DeviceIndex) {}
};
using OptionalCUDAGuard = CUDAGuard;

inline DeviceIndex device_count() { return 1; }
inline DeviceIndex current_device() { return 0; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() { cudaDeviceSynchronize(); }
inline void stream_synchronize(cudaStream_t stream) { cudaStreamSynchronize(stream); }

}  // namespace emulated
}  // namespace c10::cuda

namespace at::cuda {
using namespace c10::cuda;
inline namespace emulated {

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex) {
  static cudaDeviceProp device;
  cudaGetDeviceProperties(&device, 0);
  return &device;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline int warp_size() { return 32; }
inline int64_t getNumGPUs() { return 1; }
inline bool is_available() { return true; }

}  // namespace emulated
}  // namespace at::cuda
