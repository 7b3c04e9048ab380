// torch's atomics, which take every dtype.
#pragma once

#include <cuda_runtime.h>

template <typename T>
T gpuAtomicAdd(T* address, emulator::Like<T> value) {
  return atomicAdd(address, value);
}
template <typename T>
void gpuAtomicAddNoReturn(T* address, emulator::Like<T> value) {
  atomicAdd(address, value);
}
template <typename T>
T gpuAtomicMul(T* address, emulator::Like<T> value) {
  return emulator::replace<T>(address, *address * value);
}
// These two keep a NaN.
template <typename T>
T gpuAtomicMax(T* address, emulator::Like<T> value) {
  return emulator::replace<T>(address, value != value || value > *address ? value : *address);
}
template <typename T>
T gpuAtomicMin(T* address, emulator::Like<T> value) {
  return emulator::replace<T>(address, value != value || value < *address ? value : *address);
}
