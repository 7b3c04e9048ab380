// What a user's checks become, so that a refused input reaches Python as NotImplementedError.
#pragma once

#include <cstdint>

namespace workbench_checks {

// A template, as torch's headers come later, if at all.
template <typename Error, typename Text>
[[noreturn]] void refuse(const char* function, const char* file, uint32_t line, const Text& message) {
  throw Error({function, file, line}, message);
}

}  // namespace workbench_checks

// Like TORCH_CHECK it needs no semicolon, and no message.
#define WORKBENCH_CHECK(condition, ...)                                                                    \
  if (!(condition)) {                                                                                      \
    ::workbench_checks::refuse<::c10::NotImplementedError>(__func__, __FILE__, __LINE__,                   \
                                                           TORCH_CHECK_MSG(condition, "", ##__VA_ARGS__)); \
  }
#define WORKBENCH_ASSERT(...)     \
  do {                            \
    WORKBENCH_CHECK(__VA_ARGS__); \
  } while (false)
#define WORKBENCH_ERROR(...) WORKBENCH_ASSERT(false, __VA_ARGS__)
#define WORKBENCH_EXCEPTION(message) ::c10::NotImplementedError({__func__, __FILE__, __LINE__}, message)
