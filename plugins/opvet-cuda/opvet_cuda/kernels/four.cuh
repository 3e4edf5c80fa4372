// Four neighbouring elements, moved by one instruction where their address allows it.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <class T> struct alignas(4 * sizeof(T)) Four { T at[4]; };

template <class T> __device__ __forceinline__ bool is_aligned(const T* address) {
  return reinterpret_cast<unsigned long long>(address) % sizeof(Four<T>) == 0;
}

template <class T> __device__ __forceinline__ Four<T> load_whole(const T* source) {
  return *reinterpret_cast<const Four<T>*>(source);
}

// Only the first `count` elements exist, perhaps none. The others read as zero.
template <class T> __device__ __forceinline__ Four<T> load_part(const T* source, long long count) {
  Four<T> four;
#pragma unroll
  for (int i = 0; i < 4; ++i) four.at[i] = i < count ? source[i] : T(0.0f);
  return four;
}

template <class T> __device__ __forceinline__ Four<T> load(const T* source, long long count) {
  return count >= 4 && is_aligned(source) ? load_whole(source) : load_part(source, count);
}

template <class T> __device__ __forceinline__ void store(T* target, long long count, Four<T> four) {
  if (count >= 4 && is_aligned(target)) {
    *reinterpret_cast<Four<T>*>(target) = four;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (i < count) target[i] = four.at[i];
}
