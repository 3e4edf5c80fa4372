#pragma once
#include <bit>

struct __nv_bfloat16 {
  unsigned short bits;
  __nv_bfloat16() = default;
  __nv_bfloat16(float x) {
    const unsigned wide = std::bit_cast<unsigned>(x);
    bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // to nearest, ties to even
  }
  operator float() const { return std::bit_cast<float>(unsigned(bits) << 16); }
};
