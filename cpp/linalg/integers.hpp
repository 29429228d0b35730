// Registers of 32-bit words that each hold several small integers. x86 multiplies those faster than floats.
#pragma once

#include <cstdint>
#include <cstring>

#include "linalg/simd.hpp"

namespace proxfit::simd {

using Floats = float __attribute__((vector_size(4 * kLanes<float>)));
using Words = std::int32_t __attribute__((vector_size(4 * kLanes<float>)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes<float>)));

template <class Register>
EIGEN_ALWAYS_INLINE Register read(const void* from) {
  Register loaded;
  std::memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

template <class Register>
EIGEN_ALWAYS_INLINE void write(void* to, Register values) {
  std::memcpy(to, &values, sizeof values);
}

// Adding 1.5 * 2^23 rounds a float to an integer, and leaves that in the low bits.
constexpr float kRounder = 12582912.0F;

#ifdef EIGEN_VECTORIZE_AVX2
constexpr bool kFastShorts = true;
#else
constexpr bool kFastShorts = false;
#endif

// sum + a.low * b.low + a.high * b.high, for the signed halves of each word.
EIGEN_ALWAYS_INLINE Words add_short_products(Words sum, Words a, Words b) {
#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512VNNI__)
  return Words(_mm512_dpwssd_epi32(__m512i(sum), __m512i(a), __m512i(b)));
#elif defined(EIGEN_VECTORIZE_AVX512)
  return sum + Words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(EIGEN_VECTORIZE_AVX2)
  return sum + Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#else
  return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

}  // namespace proxfit::simd
