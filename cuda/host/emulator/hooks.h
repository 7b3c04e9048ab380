// What g++ calls, under -fsanitize, around a kernel's memory accesses. These take the place of its libraries.
#pragma once

#include <cassert>
#include <cstdio>
#include <cstdlib>

#include "scheduler.h"

namespace emulator {

// How g++ describes a check that failed.
struct Check {
  const char* file;
  uint32_t line, column;
  const struct Type {
    uint16_t kind, width;
    char name[];
  }* type;

  // It stops the thread before the access can do harm.
  void fail(const std::string& what) const { stop(what + " at " + file + ":" + std::to_string(line)); }
};

// Lets every other thread run between this one's read of shared memory and its write.
EMULATOR_OWN inline void before_write(const void* address) {
  if (interleaved && current && is_shared(address)) wait(State::paused);
}

// Older kernels end a reduction in volatile shared memory, and count on a warp's lanes to keep in step there.
EMULATOR_OWN inline void keep_in_step(const void* address) {
  if (current && is_shared(address)) meet(0, 0);
}

// A GPU keeps a thread's own array in registers, where it has no alignment.
EMULATOR_OWN inline bool is_local(const void* address) {
  return current && size_t(address) - size_t(current->stack.get()) < Fiber::kStackBytes;
}

}  // namespace emulator

EMULATOR_EXPORT void __assert_fail(const char* condition, const char* file, unsigned line,
                                   const char*) noexcept {
  emulator::stop(std::string("the assertion ") + condition + " failed at " + file + ":" +
                 std::to_string(line));
  fprintf(stderr, "%s\n", emulator::fault.c_str());
  abort();  // in host code, as beside a GPU
}

EMULATOR_EXPORT void __ubsan_handle_out_of_bounds(void* data, void* index) {
  const auto& check = *static_cast<const emulator::Check*>(data);
  check.fail("index " + std::to_string(int(intptr_t(index))) + " is outside " + check.type->name);
}
EMULATOR_EXPORT void __ubsan_handle_type_mismatch_v1(void* data, void* address) {
  const auto& check = *static_cast<const emulator::Check*>(data);
  if (!emulator::is_local(address)) check.fail(std::string("a misaligned access to ") + check.type->name);
}

#define EMULATOR_ACCESSES(bytes)                                                                       \
  EMULATOR_EXPORT void __tsan_read##bytes(void*) {}                                                    \
  EMULATOR_EXPORT void __tsan_write##bytes(void* address) { emulator::before_write(address); }         \
  EMULATOR_EXPORT void __tsan_volatile_read##bytes(void* address) { emulator::keep_in_step(address); } \
  EMULATOR_EXPORT void __tsan_volatile_write##bytes(void* address) {                                   \
    emulator::keep_in_step(address), emulator::before_write(address);                                  \
  }
EMULATOR_ACCESSES(1)
EMULATOR_ACCESSES(2)
EMULATOR_ACCESSES(4)
EMULATOR_ACCESSES(8)
EMULATOR_ACCESSES(16)
EMULATOR_EXPORT void __tsan_read_range(void*, size_t) {}
EMULATOR_EXPORT void __tsan_write_range(void* address, size_t) { emulator::before_write(address); }

// Host code needs these, for its static variables, its virtual functions and the standard library's counters.
EMULATOR_EXPORT void __tsan_init() {}
EMULATOR_EXPORT void __tsan_vptr_update(void*, void*) {}
EMULATOR_EXPORT void __tsan_atomic_thread_fence(int) { __sync_synchronize(); }
#define EMULATOR_UPDATE(bits, name, builtin)                                                           \
  EMULATOR_EXPORT uint##bits##_t __tsan_atomic##bits##_##name(volatile void* at, uint##bits##_t value, \
                                                              int) {                                   \
    return builtin(static_cast<volatile uint##bits##_t*>(at), value, __ATOMIC_SEQ_CST);                \
  }
#define EMULATOR_COMPARE(bits, name)                                                                         \
  EMULATOR_EXPORT bool __tsan_atomic##bits##_##name(volatile void* at, void* expected, uint##bits##_t value, \
                                                    int, int) {                                              \
    return __atomic_compare_exchange_n(static_cast<volatile uint##bits##_t*>(at), expected, value, false,    \
                                       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);                                  \
  }
#define EMULATOR_ATOMICS(bits)                                                                     \
  EMULATOR_UPDATE(bits, exchange, __atomic_exchange_n)                                             \
  EMULATOR_UPDATE(bits, fetch_add, __atomic_fetch_add)                                             \
  EMULATOR_UPDATE(bits, fetch_sub, __atomic_fetch_sub)                                             \
  EMULATOR_UPDATE(bits, fetch_and, __atomic_fetch_and)                                             \
  EMULATOR_UPDATE(bits, fetch_or, __atomic_fetch_or)                                               \
  EMULATOR_COMPARE(bits, compare_exchange_weak)                                                    \
  EMULATOR_COMPARE(bits, compare_exchange_strong)                                                  \
  EMULATOR_EXPORT uint##bits##_t __tsan_atomic##bits##_load(const volatile void* at, int) {        \
    return __atomic_load_n(static_cast<const volatile uint##bits##_t*>(at), __ATOMIC_SEQ_CST);     \
  }                                                                                                \
  EMULATOR_EXPORT void __tsan_atomic##bits##_store(volatile void* at, uint##bits##_t value, int) { \
    __tsan_atomic##bits##_exchange(at, value, 0);                                                  \
  }
EMULATOR_ATOMICS(8)
EMULATOR_ATOMICS(32)
EMULATOR_ATOMICS(64)
