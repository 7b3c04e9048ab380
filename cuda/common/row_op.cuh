// A row op reduces each row to a summary, and then computes each element of its result from that.
//
// The op's own file has the mathematics alone: a struct that is a reduction (summary.cuh), has RowOp's
// members, and adds these. A thread makes one for its row.
//
//     Op(args, row)
//     summarize(share, inputs)                  the summary of a thread's elements
//     conclude(total)                           works out what all elements of the row have in common
//     result(x, dy, parameters, column)         one pack of the output, which starts at that column
//
// The kernels that run it are in fused.cuh, few_rows.cuh, streaming.cuh and two_stage.cuh.
#pragma once

#include "plan.cuh"
#include "summary.cuh"

namespace workbench {

struct NoParameters {};

template <typename T, typename Arguments>
struct RowOp {
  using Element = T;
  using Args = Arguments;  // derived from RowOperands

  static constexpr bool kReadsDy = false;

  // What a slot's result needs of tensors that have one element a column.
  template <typename Share>
  __device__ NoParameters load_parameters(const Share&, int) const {
    return {};
  }

  // Writes what the op has one of for each row. One thread calls it, after conclude.
  __device__ void write_row() const {}
};

// Which row a thread works on, and which of that row's `blocks` blocks it is in.
struct Place {
  int64_t row;
  int rank;

  __device__ static Place of_block(unsigned block, int blocks) {
    if (blocks == 1) return {int64_t{block} * blockDim.y + threadIdx.y, 0};
    return {block / blocks, static_cast<int>(block % blocks)};
  }

  __device__ bool leads(const Rows& args) const { return threadIdx.x == 0 && rank == 0 && row < args.rows; }
};

// A thread past the last row gets the last row's op. It reads what that does, and writes nothing.
template <typename Op>
__device__ __forceinline__ Op make_op(const typename Op::Args& args, int64_t row) {
  return Op(args, row < args.rows ? row : args.rows - 1);
}

template <typename Share>
struct Inputs {
  typename Share::template Values<typename Share::Element> x, dy;
};

template <typename T>
__device__ __forceinline__ const T* x_row(const Rows& args, int64_t row) {
  return static_cast<const T*>(args.x) + row_offset(args.layout, row);
}

template <typename T>
__device__ __forceinline__ const T* dy_row(const RowOperands& args, int64_t row) {
  return static_cast<const T*>(args.dy) + row * args.width;
}

template <typename Op, Cache kCache = Cache::keep, typename Share>
__device__ __forceinline__ auto read_inputs(const RowOperands& args, const Share& share, int64_t row) {
  using T = typename Share::Element;
  Inputs<Share> inputs{share.template load<kCache>(x_row<T>(args, row))};
  if constexpr (Op::kReadsDy) inputs.dy = share.template load<kCache>(dy_row<T>(args, row));
  return inputs;
}

// `parameters(s)` gives those of slot s.
template <Cache kCache = Cache::keep, typename Op, typename Share, typename Parameters>
__device__ __forceinline__ void write_results(const RowOperands& args, const Op& op, const Share& share,
                                              int64_t row, const Inputs<Share>& inputs,
                                              Parameters parameters) {
  using T = typename Share::Element;
  T* const output = static_cast<T*>(args.output) + row * args.width;
  auto next = parameters(0);
#pragma unroll
  for (int s = 0; s < share.kSlots; ++s) {
    const auto own = next;
    // The compiler may not move a load above a store, which could be to the same address.
    if (s + 1 < share.kSlots) next = parameters(s + 1);
    share.template store<kCache>(output, s,
                                 op.result(inputs.x.slot[s], inputs.dy.slot[s], own, share.column(s)));
  }
}

inline bool is_ragged(const RowOperands& args) { return is_ragged(args, {args.dy}); }

}  // namespace workbench
