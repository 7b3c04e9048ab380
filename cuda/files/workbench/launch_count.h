// Counts a file's launches on a GPU: a call that launches nothing may have declined its inputs.
// The linker's --wrap sends the calls here.
#pragma once

#ifdef __CUDACC__
extern "C" {

__attribute__((weak)) unsigned long long workbench_launches;

// What nvcc makes of <<<...>>>.
unsigned __real___cudaPushCallConfiguration(dim3, dim3, size_t, void*);
__attribute__((weak)) unsigned __wrap___cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                                                  void* stream) {
  ++workbench_launches;
  return __real___cudaPushCallConfiguration(grid, block, shared_bytes, stream);
}

cudaError_t __real_cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**);
__attribute__((weak)) cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config,
                                                             const void* kernel, void** arguments) {
  ++workbench_launches;
  return __real_cudaLaunchKernelExC(config, kernel, arguments);
}
}
#endif
