#pragma once

#include <torch_cuda.h>
