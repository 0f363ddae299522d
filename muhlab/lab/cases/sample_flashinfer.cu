// FlashInfer's chains of kernels from float32 logits to tokens, for ctypes. Its Python package would compile far more.
#include <cstdint>
#include <flashinfer/sampling.cuh>
#include <flashinfer/topk.cuh>

using namespace flashinfer::sampling;

// sample_flashinfer.py fills in these 8-byte fields. The options have one value a row.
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

#define TRY(call) if (const cudaError_t error = call) return error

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

extern "C" int masked(const Job& job) {
  TRY((RadixTopKMaskLogitsMultiCTA<float, int>(job.logits, job.narrowed, job.top_k, job.rows, 0, job.length, job.states,
                                               job.stream)));
  return softmax_and_top_p(job, job.narrowed, job.length);
}

// Its top-p is over the whole row, and not over what top-k left.
extern "C" int joint(const Job& job) {
  TRY(softmax(job, job.logits, job.length));
  return TopKTopPSamplingFromProb<float, int>(job.probabilities, job.top_k, job.top_p, job.tokens, job.valid, nullptr,
                                              job.rows, 0, 0, job.length, REPEATABLE, nullptr, job.seed, nullptr, 0,
                                              job.stream);
}

// One k serves all rows. Its tokens are places in `ids`, and looking them up is left out of its time.
extern "C" int shortlisted(const Job& job) {
  TRY((TopKDispatch<float, int>(job.logits, job.ids, job.narrowed, job.rows, job.k, job.length, job.states, true, true,
                                TopKTieBreak::None, job.stream)));
  return softmax_and_top_p(job, job.narrowed, job.k);
}
