// <cuda_pipeline.h>. A copy lands as late as it may, when it is waited for, so a missing wait gives NaN.
#pragma once

#include <cuda_runtime.h>

#include <vector>

namespace emulator {

class AsyncCopies {
 public:
  static AsyncCopies& of_this_thread() {
    static AsyncCopies all[1024];
    AsyncCopies& own = all[thread_rank()];
    if (own.block_ != blocks_started) own = AsyncCopies(), own.block_ = blocks_started;
    return own;
  }

  void add(void* to, const void* from, size_t bytes, size_t zeros) {
    pending_.push_back({static_cast<char*>(to), from, bytes - zeros, zeros, batches_});
  }
  void commit() { ++batches_; }

  // For all batches but the latest few.
  void wait(size_t latest) {
    auto copy = pending_.begin();
    for (; copy != pending_.end() && copy->batch + latest < batches_; ++copy) {
      memcpy(copy->to, copy->from, copy->bytes);
      memset(copy->to + copy->bytes, 0, copy->zeros);
    }
    pending_.erase(pending_.begin(), copy);
  }

 private:
  struct Copy {
    char* to;
    const void* from;
    size_t bytes, zeros, batch;
  };
  std::vector<Copy> pending_;
  size_t batches_ = 0;
  uint64_t block_ = 0;
};

}  // namespace emulator

inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
  if ((size_t(to) | size_t(from)) % bytes) emulator::stop("a misaligned __pipeline_memcpy_async");
  emulator::AsyncCopies::of_this_thread().add(to, from, bytes, zeros);
}
inline void __pipeline_commit() { emulator::AsyncCopies::of_this_thread().commit(); }
inline void __pipeline_wait_prior(size_t latest) { emulator::AsyncCopies::of_this_thread().wait(latest); }
