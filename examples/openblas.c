/* OpenBLAS's sgemm and sscal. Strides become leading dimensions, so no input of sgemm is copied.
 *     cc -shared -fPIC -I FOLDER_OF_OPVET_H openblas.c -lopenblas -o openblas.so */
#include <cblas.h>

#include "opvet.h"

/* A matrix whose columns are contiguous is the transpose of a row-major one. Returns 0 if it is neither. */
static int leading(const opvet_tensor *x, int64_t is_flipped, enum CBLAS_TRANSPOSE *how) {
  const int by_columns = x->strides[1] != 1;
  *how = by_columns != !!is_flipped ? CblasTrans : CblasNoTrans;
  return x->strides[!by_columns] == 1 && x->strides[by_columns] >= x->shape[!by_columns] ? x->strides[by_columns] : 0;
}

static opvet_status run(opvet_case *c) {
  const opvet_tensor *a = opvet_input(c, 0), *b = opvet_input(c, 1), *bias = opvet_input(c, 2), *out = c->outputs;
  const float alpha = opvet_float(c, "alpha", 1), beta = opvet_float(c, "beta", 1);
  float *y = out->data;
  if (!opvet_all(c, OPVET_FLOAT32)) return opvet_decline(c, "only float32");
  if (opvet_is(c, "Affine") && opvet_row_major(c)) {
    cblas_scopy(a->size, a->data, 1, y, 1);
    cblas_sscal(a->size, alpha, y, 1);
    for (int64_t i = 0; i < a->size; i++) y[i] += beta;
    return OPVET_DONE;
  }
  if (!opvet_is(c, "Gemm") || a->rank != 2 || !a->size || !b->size) return opvet_decline(c, "only Affine and Gemm");
  enum CBLAS_TRANSPOSE flip_a, flip_b;
  const int m = out->shape[0], n = out->shape[1], k = a->size / m;
  const int lda = leading(a, opvet_int(c, "transA", 0), &flip_a), ldb = leading(b, opvet_int(c, "transB", 0), &flip_b);
  if (!lda || !ldb) return opvet_decline(c, "BLAS needs one axis without gaps");
  for (int64_t i = 0; bias && i < out->size; i++) { /* C is broadcast into Y */
    const int64_t r = bias->rank, down = r == 2 && bias->shape[0] > 1, across = r && bias->shape[r - 1] > 1;
    y[i] = ((float *)bias->data)[(down ? i / n * bias->strides[0] : 0) + (across ? i % n * bias->strides[r - 1] : 0)];
  }
  cblas_sgemm(CblasRowMajor, flip_a, flip_b, m, n, k, alpha, a->data, lda, b->data, ldb, bias ? beta : 0, y, n);
  return OPVET_DONE;
}

OPVET_BACKEND(run)
