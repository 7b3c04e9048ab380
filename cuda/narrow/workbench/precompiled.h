// The emulator builds this once, for all extensions.
#include <emulator/torch_types.h>

#include <pybind11/pybind11.h>
#include <workbench/tensor.h>
