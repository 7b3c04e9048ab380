// What a user's TORCH_CHECK and AT_ERROR become, so that a refused input can be told from a fault.
#pragma once

// The older macros are expressions or statements, and may be followed by `else`.
#define WORKBENCH_REFUSE_UNLESS(...) TORCH_CHECK_NOT_IMPLEMENTED(__VA_ARGS__)
#define WORKBENCH_REFUSE(...)                        \
  do {                                               \
    TORCH_CHECK_NOT_IMPLEMENTED(false, __VA_ARGS__); \
  } while (false)
