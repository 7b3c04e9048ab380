#pragma once

#include <ATen/ATen.h>
#include <pybind11/pybind11.h>
