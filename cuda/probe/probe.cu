// Each instruction of ours that some architecture or toolkit lacks, in one kernel that is never run.
//
// It builds in seconds, where an op takes a minute. `doctor` builds it, and so do the tests for several
// cards.
#include "../common/ahead.cuh"
#include "../common/board.cuh"
#include "../common/exponentials.cuh"
#include "../common/streaming.cuh"

namespace workbench {

template <typename T>
__global__ void probe_kernel(T* x, Columns columns, int blocks) {
  __shared__ uint4 stash;
  if (blocks > 1) Cluster<1>::open();
  Board{reinterpret_cast<float*>(x)}.open(blocks);
  let_next_launch_start();
  await_earlier_launch();
  Share<T, 1, false>(columns, 0, 0).prefetch(x);
  Ahead{0, blocks, 0, 16}.prefetch(x);
  copy_async(&stash, x);
  copy_async<Cache::evict>(&stash, x);
  end_batch_of_copies();
  await_batches_but<1>();
  await_copies();

  const auto pack = load_pack<kPackSize<T>, Cache::evict>(x);
  float sum[] = {fast_reciprocal(fast_exp2(pack_max(pack)))};
  group_sum(sum);
  if (blocks > 1) cluster_sum(sum, blockIdx.x, blocks);
  discard_line(x);
  store_pack<Cache::evict>(x, make_pack<T>([&](int i) { return pack[i] * sum[0]; }));
}

template <typename T>
void launch_probe(int blocks) {
  launch_clusters(probe_kernel<T>, blocks, kWarpSize, blocks, 0, nullptr, static_cast<T*>(nullptr), Columns{},
                  blocks);
}

template void launch_probe<__half>(int);
template void launch_probe<__nv_bfloat16>(int);

}  // namespace workbench
