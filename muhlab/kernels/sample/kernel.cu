// Sampling. The first launch reads every logit once, and leaves the largest logit and the weight of each group of tokens.
// The second has a block for each row, which reads those and only the groups that matter. To truncate, a third writes
// the rows. Short rows and large batches are given no summaries, and then the second launch does it all.
// Where few rows keep many tokens, a crew of blocks counts each row in the second launch.
#include "settle.cuh"

constexpr int ITEMS = ITEMS_PER_THREAD;  // slices

struct Arguments {
  Bits* logits;
  i64 stride;
  LeadingAxes axes;
  i64 length;
  Options options;
  i64* tokens;  // to sample
  Bits* kept;   // to truncate
  Summary* summaries;
  i64 rows, row_threads, crew_bits, tile_threads, tiles;  // the last two for the first and third launch

  DEVICE Row row(u32 number) const { return {axes.row(logits, number), stride, u32(length)}; }
  DEVICE Summary* summaries_of(u32 number) const { return summaries + u64(number) * ((u32(length) + GROUP - 1) / GROUP); }
  DEVICE Cut* cuts() const { return reinterpret_cast<Cut*>(summaries_of(rows)); }
  DEVICE Pool* pools() const { return reinterpret_cast<Pool*>(cuts() + rows); }  // if there are crews
  DEVICE u32 member() const { return blockIdx.x & ((1u << crew_bits) - 1); }
  DEVICE u32 tile_row() const { return blockIdx.x / u32(tiles); }
  DEVICE u32 tile_group(int item) const { return (blockIdx.x % u32(tiles) * ITEMS + item) * (u32(tile_threads) / TEAM) + team_index(); }
};

DEVICE bool needs_crew(const Settings& settings, bool draws) {
  return !settings.is_greedy() && (settings.top_k ? settings.top_k > SHORT_K : !draws && settings.top_p < 1);
}

KERNEL(summarise_groups, Arguments) {
  let_next_launch_start();
  const u32 number = args.tile_row();
  const Row row = args.row(number);
  Slice slices[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) slices[i] = row.read(args.tile_group(i), args.tile_group(i) < row.groups());
  const Settings settings = PendingSettings(args.options, number).get(row.length);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    const Summary summary = settings.summarise(slices[i]);
    if (team_lane() == 0 && args.tile_group(i) < row.groups()) args.summaries_of(number)[args.tile_group(i)] = summary;
  }
  if (!args.crew_bits || !needs_crew(settings, args.tokens)) return;
  ROLLED for (u32 i = blockIdx.x % u32(args.tiles) * u32(args.tile_threads) + threadIdx.x; i < POOL_WORDS; i += args.tiles * args.tile_threads) {
    reinterpret_cast<u32*>(args.pools() + number)[i] = 0;
  }
}

// Both return the largest logit that this thread met.
DEVICE float summarise_row(RowBlock& block) {
  const u32 groups = block.row.groups();
  float top = -infinity();
  ROLLED for (u32 group = team_index(); group - lane_index() / TEAM < groups; group += block.threads / TEAM) {
    const Summary summary = block.settings.summarise(block.row.read(group, group < groups));
    if (team_lane() == 0 && group < groups) block.summaries[group] = summary;
    top = fmaxf(top, summary.top);
  }
  return top;
}

DEVICE float fetch_summaries(RowBlock& block, Summary* stored) {
  constexpr u32 IN_FLIGHT = 4;
  const u32 groups = block.row.groups();
  if (groups > NEAR_GROUPS) block.summaries = stored;
  float top = -infinity();
  ROLLED for (u32 first = threadIdx.x; first < groups; first += IN_FLIGHT * block.threads) {
    Summary fetched[IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; ++i) fetched[i] = stored[lesser(first + i * block.threads, groups - 1)];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; ++i) {
      if (first + i * block.threads < lesser(groups, NEAR_GROUPS)) block.shared.summaries[first + i * block.threads] = fetched[i];
      top = fmaxf(top, fetched[i].top);
    }
  }
  return top;
}

// A group whose top lies below the cut is not read.
DEVICE void write_group(const Arguments& args, u32 number, u32 group, bool wanted, Cut cut) {
  Slice slice = args.row(number).read(group, wanted);
#pragma unroll
  for (int i = 0; i < SLICE; ++i) slice.set(i, cut.keeps(slice.logit(i), slice.id(i)) ? slice.bits(i) : Logit::LOWEST);
  Row{args.kept + number * args.length, 1, u32(args.length)}.write(group, slice);
}

KERNEL(settle_rows, Arguments) {
  const u32 number = blockIdx.x >> args.crew_bits;
  const PendingSettings pending(args.options, number);
  Shared& shared = shared_memory<Shared>();
  RowBlock block = {shared, u32(args.row_threads), args.row(number), shared.summaries};
  if (threadIdx.x == 0) shared.ever_listed = 0;
  if (args.summaries && args.kept) let_next_launch_start();
  if (args.summaries) wait_for_previous_launch();
  float top = args.summaries ? fetch_summaries(block, args.summaries_of(number)) : 0;
  const Settings& settings = block.settings = pending.get(block.row.length);
  if (!args.summaries) top = summarise_row(block);
  else if (args.member() && !needs_crew(settings, args.tokens)) return;
  block.scale = {logit_of(block.largest(key_of(top))), settings.shrink, settings.rate};

  Cut cut = {infinity(), 0};  // of a row with nothing to draw
  if (block.scale.top >= LEAST_FINITE) {
    if (settings.is_greedy()) cut = first_of_the_best(block);
    else if (args.tokens && !settings.top_k) cut = draw_by_trial(block);
    else cut = settle(block, {args.pools() + number, 1u << needs_crew(settings, args.tokens) * args.crew_bits, args.member()}, args.tokens);
  }
  if (cut.logit == Cut::of_a_helper().logit) return;

  if (args.tokens) {
    if (threadIdx.x == 0) args.tokens[number] = i64(cut.end) - 1;
  } else if (args.summaries) {
    if (threadIdx.x == 0) args.cuts()[number] = cut;
  } else {
    ROLLED for (u32 group = team_index(); group < block.row.groups(); group += block.threads / TEAM) {
      write_group(args, number, group, true, cut);
    }
  }
}

KERNEL(write_rows, Arguments) {
  const u32 number = args.tile_row();
  wait_for_previous_launch();
  const Cut cut = args.cuts()[number];
  ROLLED for (int i = 0; i < ITEMS && args.tile_group(i) < args.row(number).groups(); ++i) {
    write_group(args, number, args.tile_group(i), args.summaries_of(number)[args.tile_group(i)].top >= cut.logit, cut);
  }
}
