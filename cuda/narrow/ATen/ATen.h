// Stands in for torch's header: of its thousands of operators, only those that the source names are declared.
// workbench/building/narrow.py lists them. A file that needs more is built again with the real headers.
#pragma once

#include <workbench/tensor.h>

#include <workbench/named_operators.h>

#ifdef WORKBENCH_DEFINES_OPERATORS
#include <torch/library.h>
#endif
