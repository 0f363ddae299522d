// One CUB algorithm behind a C function. As in CUB, a call with no scratch reports how much it needs.
// cub.py defines PEER_FUNCTION and PEER_ARGUMENTS, and writes the case's code in. `arrays` lists the inputs, then the outputs.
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
CODE_OF_THE_CASE

extern "C" int cub_version() { return CUB_VERSION; }

#define CALL void* scratch, size_t* bytes, void** arrays, const int* sizes, cudaStream_t stream
#define PEER extern "C" int run(int which, CALL)
#define KEYS(i) static_cast<KEY_T*>(arrays[i])
#define VALUES(i) static_cast<VALUE_T*>(arrays[i])
#define INTS(i) static_cast<int*>(arrays[i])
#ifndef ON_STREAM
#define ON_STREAM stream
#endif
// CUB picks its tuning by this type, and older releases have another name for it.
#if CUB_VERSION >= 200800
#define PLUS cuda::std::plus<>{}
#else
#define PLUS cub::Sum{}
#endif

struct Descending {
  template <class T> __host__ __device__ bool operator()(const T& a, const T& b) const { return a > b; }
};

struct Equal {
  __host__ __device__ bool operator()(const KEY_T& a, const KEY_T& b) const { return a == b; }
};

#if !defined(POLICIES) && !defined(SELECTOR)
PEER { return cub::PEER_FUNCTION(scratch, *bytes, PEER_ARGUMENTS, ON_STREAM); }
#else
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
  const int status = cub::PEER_FUNCTION(PEER_ARGUMENTS, how);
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
#endif
