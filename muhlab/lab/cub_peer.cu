// One CUB algorithm behind a C function. As in CUB, a call with no scratch reports how much it needs.
// cub.py puts its settings in front. `arrays` lists the inputs, then the outputs.
#include <cuda_fp16.h>
#if NEEDS_BFLOAT16
#include <cuda_bf16.h>
#endif
#include <cstdint>
#if __has_include(<cub/version.cuh>)
#include <cub/version.cuh>
#else
#define CUB_VERSION 0
#endif

extern "C" int cub_version() { return CUB_VERSION; }

#define CALL void* scratch, size_t* bytes, void** arrays, const int* sizes, cudaStream_t stream
#define PEER extern "C" int run(int which, CALL)
#define ARRAY(type, i) static_cast<type*>(arrays[i])
#define REDUCED ARRAY(KEY_T, 0), ARRAY(KEY_T, 2), ARRAY(VALUE_T, 1), ARRAY(VALUE_T, 3), ARRAY(int, 4)
#ifdef VALUE_T
#define SORT SortPairs
#define SORTED ARRAY(KEY_T, 0), ARRAY(KEY_T, 2), ARRAY(VALUE_T, 1), ARRAY(VALUE_T, 3), sizes[0], 0, int(8 * sizeof(KEY_T))
#else
#define SORT SortKeys
#define SORTED ARRAY(KEY_T, 0), ARRAY(KEY_T, 1), sizes[0], 0, int(8 * sizeof(KEY_T))
#endif

struct Descending {
  template <class T> __host__ __device__ bool operator()(const T& a, const T& b) const { return a > b; }
};

#if defined(POLICIES) || defined(SELECTOR)
#if defined(PEER_scan_by_key)
#include <cub/device/device_scan.cuh>
#elif defined(PEER_rle_encode)
#include <cub/device/device_run_length_encode.cuh>
#elif defined(PEER_reduce_by_key)
#include <cub/device/device_reduce.cuh>
#elif defined(PEER_radix_sort)
#include <cub/device/device_radix_sort.cuh>
#else
#include <cub/device/device_merge.cuh>
#endif
#include <cuda/execution.tune.h>

// The calls that take a tuning allocate their own scratch. This lends them ours, and ends a call that has none.
struct Lender {
  void* scratch;
  size_t* bytes;

  void* allocate_sync(size_t wanted, size_t) {
    *bytes = wanted;
    return scratch ? scratch : throw 0;
  }
  void* allocate(cuda::stream_ref, size_t wanted, size_t alignment) { return allocate_sync(wanted, alignment); }
  void deallocate_sync(void*, size_t, size_t) noexcept {}
  void deallocate(cuda::stream_ref, void*, size_t, size_t) noexcept {}
  bool operator==(const Lender& other) const { return scratch == other.scratch; }
  bool operator!=(const Lender& other) const { return scratch != other.scratch; }
};

template <class Selector> int run_tuned(CALL) {
  using namespace cuda::std::execution;
  const auto how = env{cuda::stream_ref{stream}, prop{cuda::mr::get_memory_resource, Lender{scratch, bytes}},
                       cuda::execution::tune(Selector{})};
#if defined(PEER_scan_by_key)
  const int status = cub::DeviceScan::InclusiveSumByKey(ARRAY(KEY_T, 0), ARRAY(VALUE_T, 1), ARRAY(VALUE_T, 2),
                                                        uint32_t(sizes[0]), cuda::std::equal_to<>{}, how);
#elif defined(PEER_rle_encode)
  const int status = cub::DeviceRunLengthEncode::Encode(ARRAY(KEY_T, 0), ARRAY(KEY_T, 1), ARRAY(int, 2), ARRAY(int, 3),
                                                        sizes[0], how);
#elif defined(PEER_reduce_by_key)
  const int status = cub::DeviceReduce::ReduceByKey(REDUCED, cuda::std::plus<>{}, sizes[0], how);
#elif defined(PEER_radix_sort)
  const int status = cub::DeviceRadixSort::SORT(SORTED, how);
#elif defined(VALUE_T)
  const int status = cub::DeviceMerge::MergePairs(ARRAY(KEY_T, 0), ARRAY(VALUE_T, 2), sizes[0], ARRAY(KEY_T, 1),
                                                  ARRAY(VALUE_T, 3), sizes[1], ARRAY(KEY_T, 4), ARRAY(VALUE_T, 5), Descending{}, how);
#else
  const int status = cub::DeviceMerge::MergeKeys(ARRAY(KEY_T, 0), sizes[0], ARRAY(KEY_T, 1), sizes[1], ARRAY(KEY_T, 2),
                                                 Descending{}, how);
#endif
  return !scratch && status == cudaErrorMemoryAllocation ? 0 : status;
}

#ifdef SELECTOR
#include SELECTOR_HEADER
PEER { return run_tuned<SELECTOR>(scratch, bytes, arrays, sizes, stream); }
#else
template <int Which> struct Listed {
  __host__ __device__ constexpr POLICY_T operator()(cuda::compute_capability) const {
    constexpr POLICY_T listed[] = {POLICIES};
    return listed[Which];
  }
};

template <int Which = 0> int run_listed(int which, CALL) {
  if constexpr (Which + 1 < POLICY_COUNT) {
    if (which > Which) return run_listed<Which + 1>(which, scratch, bytes, arrays, sizes, stream);
  }
  return run_tuned<Listed<Which>>(scratch, bytes, arrays, sizes, stream);
}

PEER { return run_listed(which, scratch, bytes, arrays, sizes, stream); }
#endif

#elif defined(PEER_scan_by_key)
#include <cub/device/device_scan.cuh>

struct Equal {
  __host__ __device__ bool operator()(const KEY_T& a, const KEY_T& b) const { return a == b; }
};

PEER {
  return cub::DeviceScan::InclusiveSumByKey(scratch, *bytes, ARRAY(KEY_T, 0), ARRAY(VALUE_T, 1), ARRAY(VALUE_T, 2),
                                            uint32_t(sizes[0]), Equal{}, stream);
}

#elif defined(PEER_rle_encode)
#include <cub/device/device_run_length_encode.cuh>

PEER {
  return cub::DeviceRunLengthEncode::Encode(scratch, *bytes, ARRAY(KEY_T, 0), ARRAY(KEY_T, 1), ARRAY(int, 2),
                                            ARRAY(int, 3), sizes[0], stream);
}

#elif defined(PEER_merge)
#include <cub/device/device_merge.cuh>

PEER {
#ifdef VALUE_T
  return cub::DeviceMerge::MergePairs(scratch, *bytes, ARRAY(KEY_T, 0), ARRAY(VALUE_T, 2), sizes[0], ARRAY(KEY_T, 1),
                                      ARRAY(VALUE_T, 3), sizes[1], ARRAY(KEY_T, 4), ARRAY(VALUE_T, 5), Descending{}, stream);
#else
  return cub::DeviceMerge::MergeKeys(scratch, *bytes, ARRAY(KEY_T, 0), sizes[0], ARRAY(KEY_T, 1), sizes[1],
                                     ARRAY(KEY_T, 2), Descending{}, stream);
#endif
}

#elif defined(PEER_reduce_by_key)
#include <cub/device/device_reduce.cuh>

// CUB picks its tuning by this type, and older releases have another name for it.
#if CUB_VERSION >= 200800
using Plus = cuda::std::plus<>;
#else
using Plus = cub::Sum;
#endif

PEER { return cub::DeviceReduce::ReduceByKey(scratch, *bytes, REDUCED, Plus{}, sizes[0], stream); }

#elif defined(PEER_radix_sort)
#include <cub/device/device_radix_sort.cuh>

PEER { return cub::DeviceRadixSort::SORT(scratch, *bytes, SORTED, stream); }

#elif defined(ONE_ROW)
#include <cub/device/device_topk.cuh>
#include <cuda/iterator>
#include <cuda/stream>

PEER {
  using namespace cuda::execution;
  const auto how = cuda::std::execution::env{cuda::stream_ref{stream}, require(determinism::not_guaranteed, output_ordering::unsorted)};
  return cub::DeviceTopK::MaxPairs(scratch, *bytes, ARRAY(KEY_T, 0), ARRAY(KEY_T, 1), cuda::make_counting_iterator(0),
                                   ARRAY(int, 2), ROW_LENGTH, TOP_K, how);
}

#elif defined(PEER_topk)
// CUB's test of the architecture rejects sm_90 under nvcc 13.0. Results are checked at run time instead.
#define CUB_DISABLE_TOPK_UNSUPPORTED_ARCH_ASSERT
#include <cub/device/device_batched_topk.cuh>
#include <cuda/iterator>
#include <cuda/stream>

template <class T> auto rows_of(T* first, int64_t width) {
  return cuda::make_strided_iterator(cuda::make_counting_iterator(first), width);
}

// The same promise as ours, sorted with ties to the lower index, and the tightest bounds: ROW_LENGTH and K themselves.
PEER {
  using namespace cuda::execution;
#ifdef UNORDERED
  const auto promise = require(determinism::not_guaranteed, tie_break::unspecified, output_ordering::unsorted);
#else
  const auto promise = require(determinism::gpu_to_gpu, tie_break::prefer_smaller_index, output_ordering::sorted);
#endif
  const auto positions = cuda::make_constant_iterator(cuda::make_counting_iterator(0));
  const auto length = cuda::args::immediate{ROW_LENGTH, cuda::args::bounds<1, ROW_LENGTH>()};
  const auto k = cuda::args::immediate{TOP_K, cuda::args::bounds<1, TOP_K>()};
  return cub::DeviceBatchedTopK::MaxPairs(scratch, *bytes, rows_of(ARRAY(KEY_T, 0), ROW_LENGTH), rows_of(ARRAY(KEY_T, 1), TOP_K),
                                          positions, rows_of(ARRAY(int, 2), TOP_K), length, k, int64_t(sizes[0]),
                                          cuda::std::execution::env{cuda::stream_ref{stream}, promise});
}
#endif
