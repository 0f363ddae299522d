// Names that an excerpt of a tree may lack. They are global, so the tree's own, in namespace muh, hide them.
#include <muh/hardware.cuh>
#include <muh/tuning/common.cuh>

using DelayAlgorithm = muh::tuning::LookbackDelayAlgorithm;
template <class T> constexpr T clamp(T x, T least, T most) { return x < least ? least : x > most ? most : x; }
constexpr auto ceil_div(auto a, auto b) { return (a + b - 1) / b; }
constexpr muh::tuning::LookbackDelayPolicy default_lookback_delay(auto) {
  return {DelayAlgorithm::fixed_delay, 350, 450};
}
