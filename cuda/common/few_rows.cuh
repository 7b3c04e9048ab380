// A row op on so few rows that all of its blocks run at once, as in decoding.
//
// Such a call takes as long as one thread does from its first instruction to its last, with cold caches for
// both its code and its arguments. So this kernel serves contiguous aligned rows alone, and has almost no
// branches. The additions are those of fused.cuh, in its order: a row has the same bits from either.
#pragma once

#include "row_op.cuh"

namespace workbench {

// 0, once every pack in `loaded` has arrived. blockIdx.z is always 0, but the compiler cannot know.
template <typename Packs>
__device__ __forceinline__ uint32_t zero_after(const Packs& loaded) {
  uint32_t words[sizeof(Packs) / 4], mixed = 0;
  memcpy(words, &loaded, sizeof(words));
#pragma unroll
  for (int pack = 0; pack < sizeof(Packs) / 16; ++pack) mixed ^= words[4 * pack];
  return mixed & blockIdx.z;
}

// A block takes row blockIdx.x. It has up to kWarps warps, or with kFull just that many, which makes its
// offsets constants. With several kParts each block summarises the whole row, but loads the parameters of
// part blockIdx.y alone, and writes that.
template <typename Op, int kPacks, int kParts, int kWarps, bool kFull>
__global__ void __launch_bounds__(kWarps* kWarpSize) few_rows_kernel(typename Op::Args args) {
  using T = typename Op::Element;
  using Part = Share<T, kPacks / kParts, false>;
  const int threads = kFull ? kWarps * kWarpSize : blockDim.x;
  args.layout = {args.width}, args.rows = INT64_MAX;
  const Columns columns{static_cast<int>(static_cast<unsigned>(args.width) / kPackSize<T>)};
  const Place place{blockIdx.x, kParts > 1 ? static_cast<int>(blockIdx.y) : 0};

  const Share<T, kPacks, false> whole(columns, 0, 0, threads);
  const Part part(columns, place.rank, 0, threads);
  auto inputs = read_inputs<Op>(args, whole, place.row);
  Inputs<Part> own;
  if constexpr (kParts == 1) {
    own = inputs;
  } else {
    own = read_inputs<Op>(args, part, place.row);
  }
  Op op(args, place.row);
  decltype(op.load_parameters(part, 0)) parameters[Part::kSlots];
#pragma unroll
  for (int s = 0; s < Part::kSlots; ++s) parameters[s] = op.load_parameters(part, s);
  // The compiler would put those loads off until the row is summarised, and so wait for memory twice.
  if constexpr (kParts > 1) inputs.x.slot[0].word[0] ^= zero_after(own) ^ zero_after(parameters);

  op.conclude(block_merge<kWarps>(op, op.summarize(whole, inputs), threads));

  write_results(args, op, part, place.row, own, [&](int s) { return parameters[s]; });
  if (place.leads(args)) op.write_row();
}

inline bool suits_few_rows_kernel(const RowOperands& args, const Plan& plan, int max_warps) {
  const bool is_one_block =
      plan.chunks == 1 && plan.threads >= kWarpSize && plan.threads <= max_warps * kWarpSize;
  return is_contiguous(args) && is_one_block && !is_ragged(args);
}

template <typename Op, int kPacks, int kParts, int kWarps, bool kFull = false>
void launch_few_rows(const typename Op::Args& args, const Plan& plan, const Device& device) {
  few_rows_kernel<Op, kPacks, kParts, kWarps, kFull>
      <<<dim3(args.rows, kParts), plan.threads, 0, device.stream>>>(args);
}

}  // namespace workbench
