// e^x and the logarithm from IEEE's basic operations. Those of the system's library differ in their last bits.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>

namespace promptmill {

constexpr double kLogOfTwo = 0.6931471805599453;

template <class To, class From>
inline To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// For x up to 0, as 2^n e^r with a Taylor series for the small remainder r.
inline float portable_exp(double x) {
  if (!(x > -104)) return x == x ? 0 : float(x);  // no float is that small; NaN stays NaN
  const int n = int(x * (1 / kLogOfTwo) - 0.5);
  const double r = x - n * kLogOfTwo;
  double series = 1 / 40320.0;
  for (double term : {1 / 5040.0, 1 / 720.0, 1 / 120.0, 1 / 24.0, 1 / 6.0, 0.5, 1.0, 1.0}) series = series * r + term;
  return float(series * same_bits<double>(uint64_t(1023 + n) << 52));
}

// For x of 0 or more. With x = 2^n m, the logarithm of m is 2 atanh((m - 1) / (m + 1)).
inline double portable_log(double x) {
  if (x == 0) return -std::numeric_limits<double>::infinity();
  if (!(x < std::numeric_limits<double>::infinity())) return x;
  const int n = int(same_bits<uint64_t>(x * 1.4142135623730951) >> 52) - 1023;
  const double m = x * same_bits<double>(uint64_t(1023 - n) << 52), z = (m - 1) / (m + 1);
  double series = 0;
  for (int power = 17; power > 0; power -= 2) series = series * z * z + 2.0 / power;
  return n * kLogOfTwo + z * series;
}

}  // namespace promptmill
