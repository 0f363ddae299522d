// For a tree without hardware.cuh: a profile's figures, under the names that muh's selectors read.
#pragma once

namespace muh {
struct hardware_capability {
  enum class vendor_t { nvidia, iluvatar, unknown } vendor;
  int arch_version, sm_count, warp_size;
  int max_threads_per_block, max_shared_memory_per_block;
  int l2_cache_size_bytes, memory_bandwidth_gbps;

  constexpr bool at_least(vendor_t maker, int version) const { return maker == vendor && version <= arch_version; }
};
}  // namespace muh
