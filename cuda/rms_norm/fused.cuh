// The two ends of the fused kernel's range, to which fused.cu hands over.
#pragma once

#include "../common/plan.cuh"
#include "forward.cuh"

namespace workbench {

// A simple call, with the least delay. Returns false, having done nothing, if this call is another.
bool launch_plain(const Forward& args, const Columns& columns, const Plan& plan, const Device& device);

// Rows too wide to be held in registers.
void launch_streaming(const Forward& args, const Columns& columns, const Device& device);

}  // namespace workbench
