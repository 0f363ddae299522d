// Asks the selector in HEADER. The arguments describe the card; each line of input holds a shared-memory limit
// and the selector's arguments, padded to four. Answers list their fields in the order of muhlab's policy classes.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <type_traits>

// common.cuh takes CUB's enums if it finds CUB, which a host compiler cannot build.
#undef __has_include
#define __has_include(header) 0
#include "muh/hardware.cuh"
#include "muh/tuning/common.cuh"

namespace tuning = muh::tuning;

// Names that a tree may lack. They are global, so the tree's own, in namespace muh, hide them.
using std::clamp;
using DelayAlgorithm = tuning::LookbackDelayAlgorithm;
constexpr auto ceil_div(auto a, auto b) { return (a + b - 1) / b; }
constexpr tuning::LookbackDelayPolicy default_lookback_delay(auto) { return {DelayAlgorithm::fixed_delay, 350, 450}; }

// A table's row is a return statement, so those that never run are the unreachable rows.
constexpr bool note_return(int line, const char* file) {
  if (!std::is_constant_evaluated()) std::printf("@return %d %s\n", line, file);
  return false;
}
#define return if (::note_return(__LINE__, __FILE__)) __builtin_unreachable(); else return
#include HEADER
#undef return

namespace muh::tuning::muhlab {

// Enums go by name, since a tree may number them otherwise than muhlab does.
template <class Enum> int place(Enum value, std::initializer_list<Enum> all) {
  const auto found = std::find(all.begin(), all.end(), value);
  return found == all.end() ? -1 : found - all.begin();
}
long long code(auto number) { return number; }
long long code(BlockLoadAlgorithm value) {
  return place(value, {BLOCK_LOAD_DIRECT, BLOCK_LOAD_VECTORIZE, BLOCK_LOAD_TRANSPOSE, BLOCK_LOAD_WARP_TRANSPOSE,
                       BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED, BLOCK_LOAD_STRIPED});
}
long long code(BlockStoreAlgorithm value) {
  return place(value, {BLOCK_STORE_DIRECT, BLOCK_STORE_WARP_TRANSPOSE, BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED,
                       BLOCK_STORE_STRIPED});
}
long long code(BlockScanAlgorithm value) {
  return place(value, {BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS});
}
long long code(CacheLoadModifier value) {
  return place(value, {LOAD_DEFAULT, LOAD_CA, LOAD_CG, LOAD_CS, LOAD_CV, LOAD_LDG});
}
long long code(LookbackDelayAlgorithm value) {
  using D = LookbackDelayAlgorithm;
  return place(value, {D::no_delay, D::fixed_delay, D::exponential_backoff, D::exponential_backoff_jitter,
                       D::exponential_backoff_jitter_window, D::exponential_backon_jitter_window,
                       D::exponential_backon_jitter, D::exponential_backon});
}

void show(auto... members) {
  std::printf("@answer");
  for (long long value : {code(members)...}) std::printf(" %lld", value);
  std::puts("");
  std::fflush(stdout);  // so that a crash shows which case it came on
}

#define SET_IF_PRESENT(field, value) if constexpr (requires { field; }) field = value

template <class Card> Card describe_card(char** words) {
  Card hw{};
  if constexpr (requires { Card::bi_v100(); }) hw = Card::bi_v100();  // for figures that a profile lacks
  using Vendor = typename Card::vendor_t;
  hw.vendor = !std::strcmp(words[1], "iluvatar") ? Vendor::iluvatar
              : !std::strcmp(words[1], "nvidia") ? Vendor::nvidia
                                                 : Vendor::unknown;
  hw.arch_version = std::atoi(words[2]);
  SET_IF_PRESENT(hw.sm_count, std::atoi(words[3]));
  SET_IF_PRESENT(hw.warp_size, std::atoi(words[4]));
  SET_IF_PRESENT(hw.max_threads_per_block, std::atoi(words[5]));
  SET_IF_PRESENT(hw.l2_cache_size_bytes, std::atoi(words[6]));
  SET_IF_PRESENT(hw.memory_bandwidth_gbps, std::atoi(words[7]));
  return hw;
}

template <class Type = type_t> Type integer_of(int size) {
  return size == 1 ? Type::int8 : size == 2 ? Type::int16 : size == 4 ? Type::int32
       : size == 8 ? Type::int64 : size == 16 ? Type::int128 : Type::other;
}

void ask(const hardware_capability& hw, const int (&arguments)[4]) {
  SELECTOR::policy_selector select{};
  SETUP
  const auto answer = select(hw);
  show(MEMBERS);
}

}  // namespace muh::tuning::muhlab

int main(int, char** words) {
  auto hw = tuning::muhlab::describe_card<muh::hardware_capability>(words);
  int limit, arguments[4];
  while (std::scanf("%d %d %d %d %d", &limit, arguments, arguments + 1, arguments + 2, arguments + 3) == 5) {
    hw.max_shared_memory_per_block = limit;
    tuning::muhlab::ask(hw, arguments);
  }
}
