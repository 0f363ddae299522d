// Top-k that keeps few tokens: they are gathered and sorted in shared memory, where the rest is quick.
#pragma once
#include "walk.cuh"

// A logit that at least k tokens reach, and few more. The groups are dealt into bins, and this is the k-th best bin.
DEVICE float bound_of_top_k(RowBlock& block) {
  const u32 k = block.settings.top_k, groups = block.row.groups(), bins = lesser(greater(128u, (2 * k + 3) & ~3u), SHORTLIST);
  if (k > lesser(bins, groups)) return LEAST_FINITE;
  u32* keys = block.shared.bin_keys[0].at;
  ROLLED for (u32 bin = threadIdx.x; bin < bins; bin += block.threads) {
    float top = -infinity();
#pragma unroll 4
    for (u32 group = bin; group < groups; group += bins) top = fmaxf(top, block.summaries[group].top);
    keys[bin] = key_of(top);
  }
  __syncthreads();
  u32 bound = 0;
  ROLLED for (u32 bin = threadIdx.x; bin < bins; bin += block.threads) {
    const u32 key = keys[bin];
    u32 reaching = 0;
#pragma unroll 4
    for (u32 i = 0; i < bins / 4; ++i) {
      const auto four = bit_cast<Array<u32, 4>>(reinterpret_cast<const u128*>(keys)[i]);
      reaching += (four.at[0] >= key) + (four.at[1] >= key) + (four.at[2] >= key) + (four.at[3] >= key);
    }
    if (reaching >= k) bound = greater(bound, key);
  }
  return Cut::at(logit_of(block.largest(bound))).logit;
}

// Above the masses, so that one sum gives both a token's place and the mass up to it.
constexpr u64 ONE_PLACE = u64(1) << 52;

// How many tokens reach `floor`. They are all in `gathered` if it has room.
DEVICE u32 gather(RowBlock& block, float floor) {
  Shared& shared = block.shared;
  if (threadIdx.x == 0) shared.filled = 0;
  block.walk_tokens(floor, infinity(), [&](Token token) {
    const u32 slot = atomicAdd(&shared.filled, 1u);
    if (slot < SHORTLIST) shared.gathered[slot] = {block.rank_of(token), ONE_PLACE + block.mass_of(token.logit)};
  });
  return shared.filled;
}

// A team compares each token with all the others.
DEVICE void sort_gathered(RowBlock& block, u32 count) {
  Shared& shared = block.shared;
  ROLLED for (u32 at = team_index(); at - lane_index() / TEAM < count; at += block.threads / TEAM) {
    const u64 rank = shared.gathered[lesser(at, count - 1)].rank;
    u64 through = 0;
#pragma unroll 2
    for (u32 i = team_lane(); i < count; i += TEAM) {
      const Entry other = shared.gathered[i];
      through += other.rank >= rank ? other.mass : 0;
    }
    through = team_total<Masses>(through);
    if (at < count && team_lane() == 0) shared.sorted[through / ONE_PLACE - 1] = {rank, through % ONE_PLACE};
  }
  __syncthreads();
}

// The token that is drawn, or else the last that is kept. `floor` is min-p's.
DEVICE Token pick_from_gathered(RowBlock& block, u32 count, float floor, bool draws) {
  sort_gathered(block, count);
  if (warp_index() == 0) {
    const Entry* sorted = block.shared.sorted;
    const auto keep_while = [&](auto test) {
      u32 kept = 0;
      ROLLED for (u32 i = lane_index(); i - lane_index() < count; i += WARP_SIZE) kept += count_bits(ballot(i < count && test(i)));
      count = kept;
    };
    const u32 last_key = sorted[lesser(block.settings.top_k, count) - 1].rank >> 32;
    keep_while([&](u32 i) { return sorted[i].rank >> 32 >= last_key; });
    const u64 nucleus = block.settings.nucleus_of(sorted[count - 1].mass);
    keep_while([&](u32 i) { return !i || (sorted[i - 1].mass < nucleus && block.token_of(sorted[i].rank).logit >= floor); });
    if (draws) {
      const u64 dart = part_of(sorted[count - 1].mass, block.settings.random(0).at[0]);
      keep_while([&](u32 i) { return !i || sorted[i - 1].mass <= dart; });
    }
    if (lane_index() == 0) block.shared.token = block.token_of(sorted[count - 1].rank);
  }
  return block.published_token();
}
