// A block's shared memory. It starts as NaN, and lies between guard bands that show a write past its ends.
#pragma once

#include <link.h>

#include <cstring>

#include "controls.h"

namespace emulator {

constexpr size_t kDefaultSharedBytes = 48 * 1024, kMaxSharedBytes = 227 * 1024;
constexpr size_t kGuardBytes = 16 * 1024;  // 16 bytes for each thread of the largest block

alignas(1024) inline unsigned char dynamic_shared[kMaxSharedBytes + kGuardBytes];

// __shared__ is defined as thread_local, so the library's thread-local segment is all of its static shared
// memory, and any thread-local variables of its host code, which a launch puts back. In it the linker puts
// initialised variables first and common ones last.
inline __thread unsigned char front_guard[kGuardBytes] = {1};
extern "C" {
__attribute__((common)) __thread unsigned char emulator_back_guard[kGuardBytes];
}

struct Span {
  unsigned char* start;
  size_t bytes;

  EMULATOR_OWN bool holds(const void* address) const { return size_t(address) - size_t(start) < bytes; }
  void poison() const { memset(start, 0xff, bytes); }
  bool is_poisoned() const { return start[0] == 0xff && memcmp(start, start + 1, bytes - 1) == 0; }
};

inline Span static_shared;  // of the host thread that is launching

inline void find_static_shared() {
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* inside) {
        for (int i = 0; i < library->dlpi_phnum; ++i) {
          const auto& segment = library->dlpi_phdr[i];
          static_shared = {static_cast<unsigned char*>(library->dlpi_tls_data), segment.p_memsz};
          if (segment.p_type == PT_TLS && static_shared.holds(inside)) return 1;
        }
        return 0;
      },
      front_guard);
}

EMULATOR_OWN inline bool is_shared(const void* address) {
  return static_shared.holds(address) || Span{dynamic_shared, kMaxSharedBytes}.holds(address);
}

inline void poison_shared(size_t dynamic_bytes) {
  static_shared.poison();
  Span{dynamic_shared, dynamic_bytes + kGuardBytes}.poison();
}

// What the block has written that it should not have, or null.
inline const char* shared_overrun(size_t dynamic_bytes) {
  const auto is_intact = [](unsigned char* guard) { return Span{guard, kGuardBytes}.is_poisoned(); };
  if (!is_intact(dynamic_shared + dynamic_bytes)) return "a write past the end of dynamic shared memory";
  if (!is_intact(front_guard) || !is_intact(emulator_back_guard)) return "a write outside a __shared__ array";
  return nullptr;
}

}  // namespace emulator
