// The eight ways to wait during look-back. They behave as CUB 3.6's do in its by-key kernels:
// one wait for the L2 write latency, then one wait before every poll, the first poll included.
#pragma once
#include "arch.cuh"

enum class LookbackDelayAlgorithm {
  NO_DELAY,
  FIXED_DELAY,
  EXPONENTIAL_BACKOFF,
  EXPONENTIAL_BACKOFF_JITTER,
  EXPONENTIAL_BACKOFF_JITTER_WINDOW,
  EXPONENTIAL_BACKON_JITTER_WINDOW,
  EXPONENTIAL_BACKON_JITTER,
  EXPONENTIAL_BACKON,
};

class Delay {
  using Kind = LookbackDelayAlgorithm;
  static constexpr bool EXPONENTIAL = DELAY_KIND >= Kind::EXPONENTIAL_BACKOFF;
  static constexpr bool BACKON = DELAY_KIND >= Kind::EXPONENTIAL_BACKON_JITTER_WINDOW;
  static constexpr u32 SLEEPING_GRID = 500;  // in smaller grids the other two kinds only fence
  static constexpr u32 LONGEST = 1 << 20;    // a card sleeps a millisecond at most, so doubling stops here

  u32 random, opening = DELAY_NS, current = 0;

  DEVICE u32 between(u32 least, u32 most) {
    random = random * 16807u & 0x7fffffffu;
    return least + random % (most - least + 1);
  }

  static DEVICE u32 wait(u32 nanoseconds) {
    if (EXPONENTIAL || (nanoseconds && gridDim.x >= SLEEPING_GRID)) {
      pause_for(nanoseconds);
      return nanoseconds;
    }
    if (nanoseconds) __threadfence_block();
    return 0;
  }

 public:
  DEVICE explicit Delay(u32 tile) : random(tile) { wait(L2_WRITE_LATENCY); }

  // Back-off starts every window of tiles afresh; back-on starts each at half the last.
  DEVICE void open_window() { current = BACKON ? opening /= 2 : opening; }

  // Returns the nanoseconds slept.
  DEVICE u32 before_poll() {
    const u32 now = current;
    if (EXPONENTIAL) current = BACKON ? now / 2 : lesser<u32>(2 * now, LONGEST);
    switch (DELAY_KIND) {
      case Kind::NO_DELAY: return 0;
      case Kind::EXPONENTIAL_BACKOFF_JITTER:
      case Kind::EXPONENTIAL_BACKON_JITTER: return wait(between(0, now));
      case Kind::EXPONENTIAL_BACKOFF_JITTER_WINDOW: return wait(between(now, current));
      case Kind::EXPONENTIAL_BACKON_JITTER_WINDOW: return wait(between(current, now));
      default: return wait(now);
    }
  }
};
