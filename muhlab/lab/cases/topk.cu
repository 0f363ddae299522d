// What CUB's top-k needs beside cub_peer.cu. It takes its promises, with the stream, in an environment.
// CUB's test of the architecture rejects sm_90 under nvcc 13.0. Results are checked at run time instead.
#define CUB_DISABLE_TOPK_UNSUPPORTED_ARCH_ASSERT
#include <cub/device/device_batched_topk.cuh>
#include <cuda/iterator>
#include <cuda/stream>

inline auto promising(cudaStream_t stream) {
  using namespace cuda::execution;
#if SORTS  // the same promise as ours
  const auto promise = require(determinism::gpu_to_gpu, tie_break::prefer_smaller_index, output_ordering::sorted);
#else  // its quickest, which promises less than ours: of equal values it keeps any
  const auto promise = require(determinism::not_guaranteed, tie_break::unspecified, output_ordering::unsorted);
#endif
  return cuda::std::execution::env{cuda::stream_ref{stream}, promise};
}

template <class T> auto rows_of(T* first, int64_t width) {
  return cuda::make_strided_iterator(cuda::make_counting_iterator(first), width);
}

#define ON_STREAM promising(stream)
#define POSITIONS cuda::make_counting_iterator(0)
#define EXACTLY(number) cuda::args::immediate{number, cuda::args::bounds<1, number>()}  // the tightest bounds
#define BATCH_ARGUMENTS rows_of(KEYS(0), ROW_LENGTH), rows_of(KEYS(1), TOP_K), cuda::make_constant_iterator(POSITIONS), \
  rows_of(INTS(2), TOP_K), EXACTLY(ROW_LENGTH), EXACTLY(TOP_K), int64_t(sizes[0])
