// A row's options and its random numbers. Each option's type is an argument, so that one build serves them all.
#pragma once
#include "groups.cuh"

enum Encoding : i64 { IEEE_FLOAT, BRAIN_FLOAT, UNSIGNED, SIGNED };
enum OptionName { TEMPERATURE, TOP_P, MIN_P, TOP_K, SEED, STEP, OPTIONS };

// A float64 is narrowed as bits, since some cards have no arithmetic for it.
DEVICE float narrowed(u64 bits) {
  constexpr int DROPPED = 52 - 23;
  const u64 size = Float64::magnitude(bits);
  const i64 rounded = (size + (1u << (DROPPED - 1)) - 1 + (size >> DROPPED & 1)) >> DROPPED;
  const i64 narrow = lesser<i64>(greater<i64>(rounded - (i64(1023 - 127) << 23), size ? 1 << 23 : 0), Float32::HIGHEST);
  return bit_cast<float>(u32(narrow) | Float64::is_nan(bits) | (u32(bits >> 32) & Float32::SIGN));
}

struct Option {
  u64 source;         // the address of row 0's value, or with 0 bytes the value itself
  i64 stride, bytes;  // the stride is in bytes too
  Encoding encoding;

  DEVICE u64 fetch(u32 row) const {
    const u64 at = source + row * stride;
    if (bytes == 0) return source;
    if (bytes == 4) return *reinterpret_cast<const u32*>(at);
    if (bytes == 8) return *reinterpret_cast<const u64*>(at);
    return bytes == 2 ? *reinterpret_cast<const u16*>(at) : *reinterpret_cast<const u8*>(at);
  }

  DEVICE i64 whole(u64 bits) const {
    const int unused = encoding == SIGNED && bytes ? 64 - 8 * int(bytes) : 0;
    return i64(bits << unused) >> unused;
  }

  DEVICE float real(u64 bits) const {
    if (encoding == BRAIN_FLOAT) return Sum<BFloat16>::widen(bits);
    if (encoding == SIGNED && whole(bits) < 0) return -1;
    if (encoding != IEEE_FLOAT) return float(u32(bits >> 32)) * 4294967296.0f + float(u32(bits));
    return bytes == 8 ? narrowed(bits) : bytes == 2 ? Sum<Float16>::widen(bits) : bit_cast<float>(u32(bits));
  }
};

struct Options {
  Option each[OPTIONS];
  i64 rows_share_seed;
};

// Wrong values are clamped, since a kernel cannot raise an error.
struct Settings {
  float shrink, rate;  // of a Scale; the rate is 0 for a greedy row
  float top_p, min_p;
  u32 top_k;   // 0 where it is off
  u32 stream;  // which sets apart the rows that share a seed
  u64 seed, step;

  DEVICE bool is_greedy() const { return rate == 0; }

  // Top-k must cut the row before it is weighed.
  DEVICE Summary summarise(const Slice& slice) const { return summary_of(slice, shrink, top_k ? 0 : rate); }

  // The mass that top-p's prefix must reach.
  DEVICE u64 nucleus_of(u64 total) const {
    return top_p < 1 ? greater<u64>(1, part_of(total, u64(u32(top_p * 4294967296.0f)) << 32)) : ~u64(0);
  }

  // Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), as two fractions in units of 2^-64.
  DEVICE Array<u64, 2> random(u32 attempt) const {
    u32 a = u32(step), b = step >> 32, c = stream, d = attempt, key_low = u32(seed), key_high = seed >> 32;
    ROLLED for (int round = 0; round < 10; ++round, key_low += 0x9e3779b9u, key_high += 0xbb67ae85u) {
      const u64 first = u64(a) * 0xd2511f53u, second = u64(c) * 0xcd9e8d57u;
      a = u32(second >> 32) ^ b ^ key_low, b = u32(second), c = u32(first >> 32) ^ d ^ key_high, d = u32(first);
    }
    return {{u64(a) << 32 | b, u64(c) << 32 | d}};
  }
};

// A lane fetches each option, so that a warp waits for memory once. Every lane must take part.
struct PendingSettings {
  const Option option;
  const u64 bits;
  const u32 stream;

  DEVICE PendingSettings(const Options& options, u32 row)
      : option(options.each[lesser<int>(lane_index(), OPTIONS - 1)]), bits(option.fetch(row)),
        stream(options.rows_share_seed ? row : 0) {}

  DEVICE Settings get(u32 length) const {
    constexpr float LOG2_E = 1.442695041f, COLDEST = 1.175494351e-38f, VERY_HOT = 1e30f, HOTTEST = -LEAST_FINITE;
    const i64 whole = option.whole(bits);
    const float real = lane_index() < TOP_K ? option.real(bits) : 0;
    const float temperature = from_lane(real, TEMPERATURE), top_p = from_lane(real, TOP_P);
    const u32 top_k = from_lane(whole > 0 && whole <= length ? u32(whole) : 0, TOP_K);
    const float shrink = temperature < VERY_HOT ? 1 : 0.25f;
    return {shrink,
            temperature > 0 && top_k != 1 ? LOG2_E / (fminf(fmaxf(temperature, COLDEST), HOTTEST) * shrink) : 0,
            top_p < 1 ? fmaxf(top_p, 0) : 1,
            fminf(fmaxf(from_lane(real, MIN_P), 0), 1),
            top_k < length ? top_k : 0,
            stream,
            from_lane<u64>(whole, SEED),
            from_lane<u64>(whole, STEP)};
  }
};
