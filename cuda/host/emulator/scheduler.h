// Runs one block on the CPU. Each thread is a fiber that runs until it reaches a barrier or a shuffle.
//
// The schedules are as unkind as CUDA allows. Forwards and reversed, a warp runs as far as it can before the
// next one starts, so a missing barrier gives a wrong result. Interleaved, a thread also pauses before each
// write to shared memory, so an addition that should have been atomic loses its terms.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>

#include "shared_memory.h"

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;
constexpr int warpSize = 32;

namespace emulator {

inline bool reversed, interleaved;  // for the launch that is running

enum class State { ready, paused, at_barrier, at_shuffle, done };

struct Fiber {
  static constexpr size_t kStackBytes = 256 * 1024;
  jmp_buf context;
  bool started = false;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  State state = State::done;
  uint3 index;
  unsigned mask;    // the lanes that it waits for; with none, it takes those that wait with none too
  unsigned met;     // those of them that came
  uint64_t offer;   // what it brings to a shuffle
  uint64_t posted;  // the same, kept for the other lanes while it runs on to its next shuffle
};

inline Fiber fibers[1024];
inline Fiber* current;  // null in host code
inline jmp_buf scheduler;

// What each thread of a launch calls.
struct Body {
  void (*call)(void*);
  void* closure;
};
inline Body kernel;
inline uint64_t blocks_started;

// How many of the threads that met at the last barrier voted yes.
inline int barrier_votes;

EMULATOR_OWN inline int thread_rank() { return current - fibers; }

// Switches are by _longjmp, because swapcontext makes a system call each time.
EMULATOR_OWN inline void wait(State state) {
  current->state = state;
  if (!_setjmp(current->context)) _longjmp(scheduler, 1);
}

// Ends the launch from inside it. Host code goes on, and its call fails when it returns.
EMULATOR_OWN inline void stop(const std::string& what) {
  report(what);
  if (current) wait(State::done);
}

inline void needs_a_gpu(const char* construct) { stop(std::string("unsupported: ") + construct); }

// Runs the current fiber until it waits. A fiber serves one thread after another, on the same stack.
EMULATOR_OWN inline void resume() {
  threadIdx = current->index;
  if (_setjmp(scheduler)) return;
  if (current->started) _longjmp(current->context, 1);
  current->started = true;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {current->stack.get(), 0, Fiber::kStackBytes};
  makecontext(
      &start,
      [] {
        for (;;) kernel.call(kernel.closure), wait(State::done);
      },
      0);
  setcontext(&start);
}

// Waits for the lanes in `mask`, each of which brings a value. Returns those that came.
EMULATOR_OWN inline unsigned meet(unsigned mask, uint64_t value) {
  current->mask = mask;
  current->offer = value;
  wait(State::at_shuffle);
  return current->met;
}

// What a lane brought to the last meeting. One that took no part gives NaN, where a GPU gives anything.
EMULATOR_OWN inline uint64_t brought_by(int lane) {
  return current->met >> lane & 1 ? fibers[thread_rank() / warpSize * warpSize + lane].posted : ~uint64_t{0};
}

EMULATOR_OWN inline void barrier(bool vote) {
  current->offer = vote;
  wait(State::at_barrier);
}

// Frees each set of lanes that has gathered at a shuffle. Lanes that have exited are not waited for.
EMULATOR_OWN inline bool release_shuffles(Fiber* warp, int lanes) {
  unsigned live = 0, waiting = 0, paused = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    live |= unsigned{warp[lane].state != State::done} << lane;
    waiting |= unsigned{warp[lane].state == State::at_shuffle} << lane;
    paused |= warp[lane].state == State::paused;
  }
  bool released = false;
  // Lanes meet those that name the same mask. Only if none can is a warp whose masks differ let through.
  for (const bool is_strict : {true, false}) {
    for (unsigned left = waiting; left != 0;) {
      const unsigned mask = warp[__builtin_ctz(left)].mask;
      unsigned alike = 0;
      for (int lane = 0; lane < lanes; ++lane) alike |= unsigned{warp[lane].mask == mask} << lane & waiting;
      left &= ~alike;
      if (mask ? mask & live & ~(is_strict ? alike : waiting) : paused) continue;
      for (int lane = 0; lane < lanes; ++lane) {
        Fiber& fiber = warp[lane];
        if (!(alike >> lane & 1)) continue;
        fiber.met = mask ? mask & live : alike, fiber.posted = fiber.offer, fiber.state = State::ready;
      }
      released = true;
    }
    if (released || paused) return released;
  }
  if (waiting) report("a shuffle waits for a lane that is at a barrier");
  return false;
}

EMULATOR_OWN inline void run_warp(Fiber* warp, int lanes) {
  do {
    for (int i = 0; i < lanes; ++i) {
      current = &warp[reversed ? lanes - 1 - i : i];
      if (current->state == State::ready) resume();
    }
  } while (fault.empty() && release_shuffles(warp, lanes));
}

// Makes every thread that is in `state` ready, and says whether there was any.
EMULATOR_OWN inline bool release(State state, int threads) {
  int count = 0, votes = 0;
  for (int t = 0; t < threads; ++t) {
    if (fibers[t].state == state) fibers[t].state = State::ready, count += 1, votes += fibers[t].offer != 0;
  }
  if (state == State::at_barrier) barrier_votes = votes;
  return count != 0;
}

EMULATOR_OWN inline void run_block(Body body) {
  const int threads = blockDim.x * blockDim.y * blockDim.z, warps = (threads + warpSize - 1) / warpSize;
  kernel = body, ++blocks_started;
  for (int t = 0; t < threads; ++t) {
    Fiber& fiber = fibers[t];
    fiber.index = {t % blockDim.x, t / blockDim.x % blockDim.y, t / (blockDim.x * blockDim.y)};
    fiber.state = State::ready;
  }
  do {
    for (int i = 0; i < warps; ++i) {
      const int first = (reversed ? warps - 1 - i : i) * warpSize;
      run_warp(&fibers[first], std::min(warpSize, threads - first));
    }
  } while (fault.empty() && (release(State::paused, threads) || release(State::at_barrier, threads)));
  current = nullptr;
  if (fault.empty()) return;
  for (Fiber& fiber : fibers) fiber.started = false;  // they may have stopped half way through the kernel
}

}  // namespace emulator
