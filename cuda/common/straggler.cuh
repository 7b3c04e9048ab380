// Tells a block whether it is a straggler, in a kernel whose blocks all walk the same number of rows.
//
// Multiprocessors do not get equal shares of a busy memory bus. The lucky ones finish early, and the rest
// cannot fill the bus alone. If all blocks prefetch, the gap only widens. If just the slow ones do, it
// closes.
//
// In each round every block draws a ticket from one counter, and so learns its place in the race. No block
// waits for another, and no result depends on a ticket.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "launch.h"

namespace workbench {

struct Race {
  unsigned* tickets;  // the counter, which need not be cleared
  int cutoff;         // a block is behind if its place is later than this. The first place is 0
};

// With well under the bytes in flight that a multiprocessor needs all blocks prefetch, and with well over
// them none. In between they race, and 4 KB over it the slower half prefetch. A race needs a dozen rounds.
inline Race plan_race(int bytes_in_flight, int blocks, int64_t rounds, bool can_race, const Device& device,
                      Scratch& scratch) {
  const int excess = bytes_in_flight - device.bytes_in_flight();
  if (!can_race || rounds < 12 || excess < -2 * 1024 || excess > 4 * 1024)
    return {nullptr, excess < 0 ? -1 : 0};
  return {reinterpret_cast<unsigned*>(scratch.floats(1)), blocks * excess / (8 * 1024)};
}

class StragglerDetector {
 public:
  // Call once a round, with a __syncthreads between this and is_behind.
  __device__ void draw(const Race& race, int round) {
    if (threadIdx.x + threadIdx.y != 0) return;
    // Nobody draws in round 0. That gives block 0 time to clear the counter, and saves a launch.
    if (round == 0 && blockIdx.x + blockIdx.y == 0) *race.tickets = 0;
    // A ticket is looked at a round after it is drawn, by which time it has arrived.
    const int place = round < 2 ? 0 : ticket_ - (round - 2) * gridDim.x * gridDim.y;
    verdict(round) = place > race.cutoff;
    // With atomicAdd, or a limit of UINT32_MAX, the compiler would wait for the ticket here, to share it out
    // over the warp.
    if (round > 0) ticket_ = atomicInc(race.tickets, UINT32_MAX - 1);
  }

  __device__ static bool is_behind(int round) { return verdict(round); }

 private:
  // Two take turns, as the first thread can be a round ahead of the last.
  __device__ static int& verdict(int round) {
    __shared__ int verdicts[2];
    return verdicts[round % 2];
  }

  unsigned ticket_ = 0;
};

}  // namespace workbench
