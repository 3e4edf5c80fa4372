// y = alpha * x + beta. Memory is the limit, so each thread moves four elements at once.
#include "four.cuh"

template <class T>
__global__ void affine(const T* __restrict__ x, T* __restrict__ y, long long size, float alpha, float beta) {
  const long long first = 4 * (blockIdx.x * (long long)blockDim.x + threadIdx.x);
  if (first >= size) return;
  Four<T> four = load(x + first, size - first);
#pragma unroll
  for (int i = 0; i < 4; ++i) four.at[i] = T(alpha * float(four.at[i]) + beta);
  store(y + first, size - first, four);
}
