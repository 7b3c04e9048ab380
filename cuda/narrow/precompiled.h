// The emulator builds this once, for all extensions.
#include <torch_types.h>

#include <narrow_tensor.h>
#include <pybind11/pybind11.h>
