// Element types. Items travel as unsigned bits; these structs say what the bits mean.
// order() maps bits to an unsigned number that sorts as muhlab promises: NaN on top, the zeros tied.
// from_order() undoes it, except for an order that several bit patterns share.
#pragma once
#include "arch.cuh"

template <int Bytes> struct Unsigned {
  using Bits = Word<Bytes>;
  using Order = If<(Bytes > 4), u64, u32>;
  static constexpr Bits SIGN = Bits(Bits(1) << (8 * Bytes - 1));
  static constexpr Bits LOWEST = 0, HIGHEST = Bits(~Bits(0));
  static constexpr bool IS_FLOAT = false;

  static DEVICE bool is_nan(Bits) { return false; }
  static DEVICE bool equal(Bits a, Bits b) { return a == b; }
  static DEVICE Order order(Bits bits) { return bits; }
  static DEVICE Bits from_order(Order order) { return Bits(order); }
  static DEVICE bool is_shared(Order) { return false; }
  static DEVICE bool less(Bits a, Bits b) { return a < b; }
};

template <> struct Unsigned<16> {
  using Bits = u128;
  static DEVICE bool equal(Bits a, Bits b) { return a.low == b.low && a.high == b.high; }
};

// Any byte but 0 is true, as in NumPy and PyTorch.
struct Bool : Unsigned<1> {
  static DEVICE bool equal(Bits a, Bits b) { return !a == !b; }
  static DEVICE Order order(Bits bits) { return bits != 0; }
  static DEVICE bool is_shared(Order order) { return order; }
  static DEVICE bool less(Bits a, Bits b) { return !a && b; }
};

template <int Bytes> struct Signed : Unsigned<Bytes> {
  using Bits = Word<Bytes>;
  using Order = typename Unsigned<Bytes>::Order;
  static constexpr Bits LOWEST = Unsigned<Bytes>::SIGN, HIGHEST = Bits(LOWEST - 1);

  static DEVICE Order order(Bits bits) { return Bits(bits ^ LOWEST); }
  static DEVICE Bits from_order(Order order) { return Bits(order ^ LOWEST); }
  static DEVICE bool less(Bits a, Bits b) { return order(a) < order(b); }
};

// Compared as bits, so float64 keys work on a card that has no float64 arithmetic.
template <int Bytes, int MantissaBits> struct Float {
  using Bits = Word<Bytes>;
  using Order = typename Unsigned<Bytes>::Order;
  static constexpr Bits SIGN = Unsigned<Bytes>::SIGN;
  static constexpr Bits HIGHEST = Bits(SIGN - (Bits(1) << MantissaBits)), LOWEST = Bits(SIGN | HIGHEST);
  static constexpr bool IS_FLOAT = true;

  static DEVICE Order magnitude(Bits bits) { return bits & Bits(SIGN - 1); }
  static DEVICE bool is_nan(Bits bits) { return magnitude(bits) > HIGHEST; }
  static DEVICE bool equal(Bits a, Bits b) { return a == b ? !is_nan(a) : magnitude(a | b) == 0; }
  static DEVICE Order order(Bits bits) {
    // With masks, because the compiler turns conditions here into branches.
    const Order negative = Order(0) - (bits >> (8 * Bytes - 1)), nan = Order(0) - is_nan(bits);
    return ((SIGN + ((magnitude(bits) ^ negative) - negative)) | nan) & Unsigned<Bytes>::HIGHEST;
  }
  static DEVICE Bits from_order(Order order) { return Bits(order < SIGN ? SIGN | (SIGN - order) : order - SIGN); }
  static DEVICE bool is_shared(Order order) { return order == SIGN || order == Unsigned<Bytes>::HIGHEST; }
  static DEVICE bool less(Bits a, Bits b) { return order(a) < order(b); }
};

using Float16 = Float<2, 10>;
using BFloat16 = Float<2, 7>;
using Float64 = Float<8, 52>;

struct Float32 : Float<4, 23> {
  static DEVICE bool less(Bits a, Bits b) {
    const float x = bit_cast<float>(a), y = bit_cast<float>(b);
#if HAS_SUBNORMALS
    return !(x >= y) && x == x;
#else  // a card that flushes them ties distinct keys, so the bits decide what the floats leave open
    bool is_less = x < y;
    if (__builtin_expect(!(x < y || x > y) & (a != b), 0)) is_less = order(a) < order(b);
    return is_less;
#endif
  }
};
