// What a user's checks become, so that a refused input reaches Python as NotImplementedError.
#pragma once

#define WORKBENCH_ASSERT(...)                 \
  do {                                        \
    TORCH_CHECK_NOT_IMPLEMENTED(__VA_ARGS__); \
  } while (false)
#define WORKBENCH_ERROR(...) WORKBENCH_ASSERT(false, __VA_ARGS__)
#define WORKBENCH_EXCEPTION(message) c10::NotImplementedError({__func__, __FILE__, __LINE__}, message)
