// FlashInfer's top-k and its chains of kernels from float32 logits to tokens, for ctypes. Its package would compile far more.
#include <cstdint>
#include <flashinfer/sampling.cuh>
#include <flashinfer/topk.cuh>

using namespace flashinfer::sampling;

// Python fills in these 8-byte fields. The options have one value a row.
struct Job {
  int64_t rows, length, k;
  float *logits, *temperature, *top_p;
  int* top_k;
  float *narrowed, *probabilities;  // each as large as the logits
  int *ids, *tokens;
  bool* valid;
  RadixRowState* states;  // zeroed once
  void* workspace;
  uint64_t workspace_bytes, seed;
  cudaStream_t stream;
};

constexpr bool REPEATABLE = true;  // its Python functions' default

#define TRY(call) if (const auto error = call) return error

static cudaError_t softmax(const Job& job, float* logits, int64_t length) {
  return OnlineSoftmax<float>(logits, job.probabilities, job.rows, length, job.temperature, 1, job.workspace,
                              job.workspace_bytes, false, job.stream);
}

static cudaError_t softmax_and_top_p(const Job& job, float* logits, int64_t length) {
  TRY(softmax(job, logits, length));
  return TopPSamplingFromProb<float, int>(job.probabilities, job.tokens, job.valid, nullptr, job.top_p, job.rows, 0, length,
                                          REPEATABLE, nullptr, job.seed, nullptr, 0, job.stream);
}

extern "C" int plain(const Job& job) {
  TRY(softmax(job, job.logits, job.length));
  return SamplingFromProb<float, int>(job.probabilities, job.tokens, job.valid, nullptr, job.rows, job.length, REPEATABLE,
                                      nullptr, job.seed, nullptr, 0, job.stream);
}

extern "C" int nucleus(const Job& job) { return softmax_and_top_p(job, job.logits, job.length); }

extern "C" int mask(const Job& job) {
  return RadixTopKMaskLogitsMultiCTA<float, int>(job.logits, job.narrowed, job.top_k, job.rows, 0, job.length, job.states,
                                                 job.stream);
}

extern "C" int masked(const Job& job) {
  TRY(mask(job));
  return softmax_and_top_p(job, job.narrowed, job.length);
}

// Its top-p is over the whole row, and not over what top-k left.
extern "C" int joint(const Job& job) {
  TRY(softmax(job, job.logits, job.length));
  return TopKTopPSamplingFromProb<float, int>(job.probabilities, job.top_k, job.top_p, job.tokens, job.valid, nullptr,
                                              job.rows, 0, 0, job.length, REPEATABLE, nullptr, job.seed, nullptr, 0,
                                              job.stream);
}

static cudaError_t top_k(const Job& job, bool sorts, bool is_repeatable) {
  return TopKDispatch<float, int>(job.logits, job.ids, job.narrowed, job.rows, job.k, job.length, job.states, sorts,
                                  is_repeatable, TopKTieBreak::None, job.stream);
}

extern "C" int sorted(const Job& job) { return top_k(job, true, false); }

extern "C" int unsorted(const Job& job) { return top_k(job, false, false); }

// One k serves all rows. Its tokens are places in `ids`, and looking them up is left out of its time.
extern "C" int shortlisted(const Job& job) {
  TRY(top_k(job, true, REPEATABLE));
  return softmax_and_top_p(job, job.narrowed, job.k);
}
