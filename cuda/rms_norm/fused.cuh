// The ends of the fused kernel's range, to which fused.cu hands over.
#pragma once

#include "../common/plan.cuh"
#include "forward.cuh"

namespace workbench {

// A simple call, with the least delay. Returns false, having done nothing, if this call is another.
bool launch_plain(const Forward& args, const Columns& columns, const Plan& plan, const Device& device);

// Rows too wide to be held in a cluster's registers. The first is the quicker, but may return false likewise.
bool launch_spread(const Forward& args, const Columns& columns, const Device& device, Scratch& scratch);
void launch_streaming(const Forward& args, const Columns& columns, const Device& device);

}  // namespace workbench
