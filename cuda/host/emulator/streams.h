// Streams and events. All work is done at once, so what is tracked is whether a GPU would have ordered it:
// after the caller's work that makes the inputs, and before that which reads the outputs.
#pragma once

#include "controls.h"

struct CUstream_st {
  bool is_blocking;       // it takes turns with the default stream
  bool follows_inputs;    // it has waited for the caller's stream
  int enqueued, awaited;  // how much work it was given, and how much of that the caller has waited for
  CUstream_st* next;
};

struct CUevent_st {
  cudaStream_t stream;
  int enqueued;
  bool follows_inputs;
};

namespace emulator {

inline const cudaStream_t caller_stream = reinterpret_cast<cudaStream_t>(0x57);
inline cudaStream_t current_stream() { return controls->on_default_stream ? nullptr : caller_stream; }

inline CUstream_st default_stream{true};  // the first in the list of all streams
inline bool host_follows_inputs;

// Null for a stream whose work is in order with the caller's.
inline CUstream_st* apart(cudaStream_t stream) {
  if (stream == caller_stream) return nullptr;
  if (!stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread) stream = &default_stream;
  return controls->on_default_stream && stream->is_blocking ? nullptr : stream;
}

inline void report_stream(const CUstream_st* stream) {
  report(stream == &default_stream
             ? "stream: work was launched on the default stream, and not on the caller's"
             : "stream: work was launched on another stream than the one passed in");
}

inline void enqueue(cudaStream_t stream) {
  CUstream_st* other = apart(stream);
  if (!other) return;
  if (!host_follows_inputs && !other->follows_inputs) report_stream(other);
  ++other->enqueued;
}

inline void forget_streams() {
  for (CUstream_st* stream = &default_stream; stream; stream = stream->next) {
    if (stream->awaited < stream->enqueued) report_stream(stream);
    stream->awaited = stream->enqueued, stream->follows_inputs = false;
  }
  host_follows_inputs = false;
}

}  // namespace emulator

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  *stream = new CUstream_st{!(flags & cudaStreamNonBlocking), false, 0, 0, emulator::default_stream.next};
  emulator::default_stream.next = *stream;
  return cudaSuccess;
}
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }  // its work is still judged

inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return *event = new CUevent_st{}, cudaSuccess;
}
inline cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
inline cudaError_t cudaEventElapsedTime(float* time, cudaEvent_t, cudaEvent_t) {
  return *time = 1, cudaSuccess;
}

inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  CUstream_st* other = emulator::apart(stream);
  *event = {other, other ? other->enqueued : 0, !other || other->follows_inputs};
  return cudaSuccess;
}
inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  // If another stream waits, the work is that one's to hand on.
  if (CUstream_st* other = emulator::apart(stream)) {
    other->follows_inputs |= event->follows_inputs;
    other->enqueued += event->stream && event->stream->awaited < event->enqueued;
  }
  if (event->stream && event->stream->awaited < event->enqueued) event->stream->awaited = event->enqueued;
  return cudaSuccess;
}
inline cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  emulator::host_follows_inputs |= event->follows_inputs;
  return cudaStreamWaitEvent(emulator::caller_stream, event, 0);
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  CUevent_st end;
  cudaEventRecord(&end, stream);
  return cudaEventSynchronize(&end);
}
inline cudaError_t cudaDeviceSynchronize() {
  for (CUstream_st* each = &emulator::default_stream; each; each = each->next) each->awaited = each->enqueued;
  emulator::host_follows_inputs = true;
  return cudaSuccess;
}
