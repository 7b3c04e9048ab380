// All that a launch plan may know of the card. workbench/devices.py is the same for Triton.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace workbench {

// Blocks in a cluster. A whole card from sm_90 on has the first size, and only some have the second.
constexpr int kPortableClusterSize = 8, kMaxClusterSize = 16;

struct Device {
  int multiprocessors;
  int shared_bytes;  // the most that one block can have
  int max_cluster;   // 1, or one of the two sizes above
  int bandwidth;     // of the memory, in GB/s for each multiprocessor: 25 on an H100, and 36 on an H200
  cudaStream_t stream;

  // What a multiprocessor must have on its way to keep the memory busy: a little over a microsecond's worth.
  int bytes_in_flight() const { return bandwidth * 9 / 8 * 1024; }

  // A card that has them can also overlap two launches.
  bool has_clusters() const { return max_cluster > 1; }
};

extern "C" int workbench_largest_cluster(int at_most, int shared_bytes);  // device.cu

// Rounds down to a size that the plans are made for.
inline int usable_cluster(int blocks) {
  if (blocks >= kMaxClusterSize) return kMaxClusterSize;
  return blocks >= kPortableClusterSize ? kPortableClusterSize : 1;
}

// The environment can give a large card the limits of a smaller one, and so test the paths of that.
inline Device with_limits(Device device) {
  if (const char* const limits = std::getenv("WORKBENCH_LIMITS"); limits != nullptr && *limits != '\0') {
    int multiprocessors, shared_kib, cluster;
    char rest;
    const int fields = std::sscanf(limits, "%4d,%4d,%4d%c", &multiprocessors, &shared_kib, &cluster, &rest);
    if (fields != 3 || multiprocessors < 1 || shared_kib < 48 || cluster < 1) {
      throw std::invalid_argument(
          "WORKBENCH_LIMITS must be the multiprocessors, the KiB of shared memory (48 or more) and the "
          "blocks of a cluster, as in 58,99,1");
    }
    device.multiprocessors = multiprocessors;  // any number is safe, as it only sizes grids
    device.shared_bytes = std::min(device.shared_bytes, shared_kib * 1024);
    device.max_cluster = std::min(device.max_cluster, usable_cluster(cluster));
  }
  if (std::getenv("WORKBENCH_NO_CLUSTERS") != nullptr) device.max_cluster = 1;
  return device;
}

}  // namespace workbench
