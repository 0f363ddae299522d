// For a tree without tuning_topk.cuh, which batched top-k starts from: the rule of muhlab's selectors.topk.
#pragma once
#include "muh/tuning/common.cuh"

namespace muh::tuning::topk {
struct TopkPolicy {
  int threads_per_block;
  int items_per_thread;
  BlockLoadAlgorithm load_algorithm;
  BlockScanAlgorithm scan_algorithm;
  int bits_per_pass;
};

struct policy_selector {
  int key_size;

  constexpr TopkPolicy operator()(const hardware_capability& hw) const {
    const int most_items = hw.at_least(hardware_capability::vendor_t::iluvatar, 100) ? 16 : 4;
    const int bits = key_size == 2 || key_size == 4 || key_size == 8 ? 11 : 8;
    const int items = key_size > 16 ? 1 : 16 / key_size;
    return {512, items < most_items ? items : most_items, BLOCK_LOAD_VECTORIZE, BLOCK_SCAN_WARP_SCANS, bits};
  }
};
}  // namespace muh::tuning::topk
