// How a row is dealt out to threads, and each thread's loads and stores.
//
// A block is blockDim.y groups of blockDim.x threads. A group takes one chunk of one row: kPacks packs a
// thread, interleaved so that a warp's accesses are adjacent.
//
// If the width is no multiple of the pack size the rows are "ragged": each begins at another distance
// from a 16-byte boundary. Such a row is cut into a body of aligned packs and the few elements on either
// side of it, its edges, which the first threads take one apiece:
//
//     | head | pack | pack | ... | pack | tail |
//            ^ the first 16-byte boundary in this row of the output
//
// The body then needs no masks, and nothing outside the row is ever read.
#pragma once

#include "launch.h"
#include "pack.cuh"

namespace workbench {

// The cut, which is the same for every row.
struct Columns {
  int packs;  // in the body
  int edges;  // head and tail together: under two packs' worth
  float inverse_width;
};

inline int pack_size(Dtype dtype) { return dtype == Dtype::fp32 ? 4 : 8; }

template <typename Args>
Columns cut_columns(const Args& args) {
  const int size = pack_size(args.dtype);
  // A ragged row leaves out one whole pack. That makes room for any head, and keeps the last window of
  // load_shifted_pack inside the weight.
  const int whole = args.width / size;
  const int packs = args.width % size == 0 || whole == 0 ? whole : whole - 1;
  return {packs, args.width - packs * size, static_cast<float>(1.0 / args.width)};
}

__device__ __forceinline__ int64_t row_offset(const Layout& layout, int64_t row) {
  if (layout.inner_size == 0) return row * layout.inner_stride;
  // Rows are counted in 32 bits here, as a 64-bit division costs several times as much.
  const uint32_t rest = static_cast<uint32_t>(row) / layout.inner_size;
  const uint32_t outer = rest / layout.middle_size;
  const uint32_t inner = static_cast<uint32_t>(row) - rest * layout.inner_size;
  const uint32_t middle = rest - outer * layout.middle_size;
  return inner * layout.inner_stride + middle * layout.middle_stride + outer * layout.outer_stride;
}

// One thread's share of one chunk. It has kPacks slots for the body and, if ragged, one more whose first
// element is the thread's edge. Whatever the thread does not have reads as zero and is never written.
//
// A row of one chunk may have kEdges such slots a thread, and so fewer threads than edges.
template <typename T, int kPacks, bool kRagged, int kEdges = kRagged>
class Share {
 public:
  using Element = T;

  static constexpr int kSize = kPackSize<T>;
  static constexpr int kSlots = kPacks + kEdges;

  template <typename V>
  struct Values {
    Pack<V, kSize> slot[kSlots];
  };

  __device__ static constexpr int size(int s) { return s < kPacks ? kSize : 1; }

  // `start` is the number of elements before the row in a contiguous tensor.
  __device__ Share(const Columns& columns, int chunk, int64_t start, int threads = blockDim.x)
      : threads_(threads),
        first_(chunk * kPacks * threads + threadIdx.x),
        head_(kRagged ? -start & (kSize - 1) : 0),
        packs_(columns.packs),
        edges_(columns.edges) {}

  // A row past the last has no columns, but its threads still take part in the block's barriers.
  template <typename Args>
  __device__ static Share of_row(const Args& args, const Columns& columns, int64_t row, int chunk) {
    return Share(columns, chunk, row * args.width).only_if(row < args.rows);
  }

  __device__ Share only_if(bool condition) const {
    Share share = *this;
    if (!condition) share.packs_ = share.edges_ = 0;
    return share;
  }

  __device__ bool has(int s) const { return s < kPacks ? pack(s) < packs_ : edge(s) < edges_; }

  __device__ int column(int s) const {
    if (s < kPacks) return head_ + pack(s) * kSize;
    return edge(s) < head_ ? edge(s) : edge(s) + packs_ * kSize;
  }

  // Issues every load before any value is used, so that they are all in flight at once.
  template <Cache kCache = Cache::keep>
  __device__ Values<T> load(const T* row) const {
    // The cut follows the output. A sliced or offset input may be aligned otherwise.
    if (kRagged && !is_aligned(row + head_)) {
      return fill(row, [](const T* at) { return gather_pack<kSize>(at); });
    }
    return fill(row, [](const T* at) { return load_pack<kSize, kCache>(at); });
  }

  // Has the L2 cache fetch a row that will be loaded later. Unlike a load, this needs no registers.
  __device__ void prefetch(const T* row) const {
#ifdef __NVCC__
#pragma unroll
    for (int s = 0; s < kPacks; ++s) {
      if (has(s)) asm volatile("prefetch.global.L2 [%0];" ::"l"(row + column(s)));
    }
#endif
  }

  template <typename W>
  __device__ Values<W> load_weight(const W* weight) const {
    if (weight == nullptr) return {};
    return fill(weight,
                [](const W* at) { return kRagged ? load_shifted_pack<kSize>(at) : load_pack<kSize>(at); });
  }

  template <typename W>
  __device__ Pack<W, kSize> load_weight(const W* weight, int s) const {
    if (weight == nullptr || !has(s)) return {};
    if (s >= kPacks) return gather_pack<kSize, 1>(weight + column(s));
    return kRagged ? load_shifted_pack<kSize>(weight + column(s)) : load_pack<kSize>(weight + column(s));
  }

  // As load_weight, with ones or zeros for a weight that is null. Only the loads are conditional: a branch
  // around the shift would make each slot wait for its own before the next one's were issued. The price
  // is registers, which a thread with eight packs does not have.
  template <bool kOnes, typename W>
  __device__ Pack<W, kSize> load_parameter(const W* weight, int s) const {
    const bool exists = weight != nullptr && has(s);
    const auto missing = constant_pack<W, kSize, kOnes>();
    if (s >= kPacks) return exists ? gather_pack<kSize, 1>(weight + column(s)) : missing;
    const int shift = head_ % kPackSize<W>;
    const W* const window = weight + (column(s) - shift);
    const auto first = exists ? load_pack<kSize>(window) : missing;
    if constexpr (!kRagged) return first;
    const auto last = exists && shift != 0 ? load_pack<kPackSize<W>>(window + kSize)
                                           : constant_pack<W, kPackSize<W>, kOnes>();
    return shift_pack(first, last, shift * sizeof(W));
  }

  template <Cache kCache = Cache::keep>
  __device__ void store(T* row, int s, const Pack<T>& values) const {
    if (!has(s)) return;
    if (s < kPacks) {
      store_pack<kCache>(row + column(s), values);
    } else {
      reinterpret_cast<Bits<T>*>(row)[column(s)] = values.word[0];
    }
  }

  // Writes one float for each column of a slot.
  __device__ void store_floats(float* row, int s, const float (&values)[kSize]) const {
    if (!has(s)) return;
#pragma unroll
    for (int i = 0; i < size(s); i += kRagged ? 1 : 4) {
      if constexpr (kRagged) {
        row[column(s) + i] = values[i];
      } else {
        *reinterpret_cast<float4*>(row + column(s) + i) =
            make_float4(values[i], values[i + 1], values[i + 2], values[i + 3]);
      }
    }
  }

 private:
  __device__ int pack(int s) const { return first_ + s * threads_; }
  __device__ int edge(int s) const { return kEdges > 1 ? pack(s - kPacks) : first_; }

  template <typename V, typename Load>
  __device__ Values<V> fill(const V* row, Load load_body) const {
    Values<V> values{};
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      if (has(s))
        values.slot[s] = s < kPacks ? load_body(row + column(s)) : gather_pack<kSize, 1>(row + column(s));
    }
    return values;
  }

  int threads_, first_, head_, packs_, edges_;
};

}  // namespace workbench
