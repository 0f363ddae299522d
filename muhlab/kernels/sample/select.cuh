// The exact cut for any k or p, by radix select. Each pass walks the groups that reach its range of ranks.
#pragma once
#include "walk.cuh"

constexpr u32 DIGITS = 1 << DIGIT_BITS;

template <bool ByMass> DEVICE void fill_histogram(RowBlock& block, u64 low, u64 high, int shift) {
  auto& histogram = block.shared.histogram;
  ROLLED for (u32 i = threadIdx.x; i < DIGITS; i += block.threads) histogram[0][i] = histogram[1][i] = 0;
  block.walk_tokens(Cut::at(logit_of(low >> 32)).logit, logit_of(high >> 32), [&](Token token) {
    const u64 above = block.rank_of(token) - low, amount = ByMass ? block.mass_of(token.logit) : 1;
    if (above > high - low) return;
    const u32 digit = above >> shift, before = atomicAdd(&histogram[0][digit], u32(amount));
    const u32 carried = ByMass ? (amount + before) >> 32 : 0;
    if (carried) atomicAdd(&histogram[1][digit], carried);
  });
}

// The digit at which the histogram, added up from the top, reaches `wanted`. It holds nothing if there is none.
DEVICE Digit find_digit(RowBlock& block, u64 wanted) {
  Shared& shared = block.shared;
  const auto held = [&](u32 from_top) {
    return u64(shared.histogram[1][DIGITS - 1 - from_top]) << 32 | shared.histogram[0][DIGITS - 1 - from_top];
  };
  const u32 each = (DIGITS - 1) / block.threads + 1;
  u32 at = threadIdx.x * each;
  u64 own = 0;
  ROLLED for (u32 i = at; i < lesser(at + each, DIGITS); ++i) own += held(i);
  const Share share = block.scan(own);
  if (share.total < wanted) return {};
  if (wanted - 1 - share.before < own) {
    ROLLED for (wanted -= share.before; held(at) < wanted; ++at) wanted -= held(at);
    shared.digit = {DIGITS - 1 - at, wanted, held(at)};
  }
  __syncthreads();
  return shared.digit;
}

// Among the tokens that reach `floor`, the shortest prefix of that much mass, or of that many tokens and their ties.
template <bool ByMass> DEVICE Cut select_cut(RowBlock& block, float floor, u64 wanted) {
  const u32 last_tie = block.row.length - 1;
  u64 low = u64(key_of(floor)) << 32, high = u64(key_of(block.scale.top)) << 32 | last_tie;
  ROLLED while (ByMass ? low < high : low >> 32 < high >> 32) {
    const int width = bit_width(high - low), shift = greater(width - DIGIT_BITS, width > 32 ? 32 : 0);
    fill_histogram<ByMass>(block, low, high, shift);
    const Digit digit = find_digit(block, wanted);
    if (!digit.held) return Cut::at(floor);
    low += digit.value << shift, wanted = digit.wanted;
    high = lesser(high, low + (u64(1) << shift) - 1);
    if (shift != 32) continue;
    high = low | last_tie;
    if (ByMass && digit.held - wanted < block.mass_of(logit_of(low >> 32))) break;  // no tie is left out
  }
  return Cut::after(block.token_of(low));
}
