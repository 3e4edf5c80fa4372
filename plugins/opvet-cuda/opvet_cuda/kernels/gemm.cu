// y = alpha * a b + beta * c for a batch of matrices, summed in float32 without tensor cores.
#include "tiles.cuh"

template <class T, bool terms_side_by_side> struct Operand { using type = AlongLines<T>; };
template <class T> struct Operand<T, true> { using type = AlongTerms<T>; };

// A step of 0 broadcasts: a_step and b_step over the batch, c_down and c_across over y. c may be null.
template <class T, bool transposed_a, bool transposed_b>
__global__ void __launch_bounds__(THREADS, 2)
    gemm(const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ y, int m, int n, int k, long long a_step,
         long long b_step, const T* __restrict__ c, int c_down, int c_across, float alpha, float beta) {
  const int across = (n + TILE - 1) / TILE, down = (m + TILE - 1) / TILE;
  const int left = blockIdx.x % across * TILE, top = blockIdx.x / across % down * TILE;
  const long long matrix = blockIdx.x / across / down;

  float sums[8][8] = {};
  multiply<float>(typename Operand<T, !transposed_a>::type(a + matrix * a_step, top, m, k),
                  typename Operand<T, transposed_b>::type(b + matrix * b_step, left, n, k), k, sums);

#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const long long row = top + tile_row(i);
#pragma unroll
    for (int run = 0; run < 8; run += 4) {
      const int column = left + tile_column(run);
      if (row >= m || column >= n) continue;
      Four<T> four;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float value = alpha * sums[i][run + j];
        if (c && column + j < n) value += beta * float(c[row * c_down + (column + j) * c_across]);
        four.at[j] = T(value);
      }
      store(y + (matrix * m + row) * n + column, n - column, four);
    }
  }
}
