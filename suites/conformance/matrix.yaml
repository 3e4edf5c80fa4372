suite: conformance
tests:
  - name: matmul-sizes
    description: Each of m, k and n in turn around tile edges. Constant weights are often packed beforehand.
    op: MatMul
    dtype: [float32, float16]
    shapes:
      - {m: [1, 2, 3, 5, 7, 13, 17, 33, 65], k: 19, n: 21}
      - {m: [1, 6], k: [1, 2, 3, 7, 9, 31, 65, 129, 257], n: 18}
      - {m: [1, 5], k: 23, n: [1, 3, 8, 15, 17, 33, 63, 129]}
    matrix: {constant: [false, true]}
    where: dtype == 'float32' or constant
    inputs: {A: [m, k], B: {shape: [k, n], constant: $constant}}

  - name: matmul-broadcast
    description: Vectors, batches and empty axes. With k = 0 the result is zeros.
    op: MatMul
    dtype: [float32, float16, float64, bfloat16, int32]
    matrix:
      operands:
        - {a: [9], b: [9]}
        - {a: [9], b: [9, 5]}
        - {a: [4, 9], b: [9]}
        - {a: [9], b: [2, 3, 9, 5]}
        - {a: [2, 3, 4, 9], b: [9]}
        - {a: [3, 4, 9], b: [9, 5]}
        - {a: [4, 9], b: [3, 9, 5]}
        - {a: [3, 4, 9], b: [1, 9, 5]}
        - {a: [2, 1, 4, 9], b: [3, 9, 5]}
        - {a: [1, 3, 1, 9], b: [2, 1, 9, 1]}
        - {a: [0, 9], b: [9, 5]}
        - {a: [4, 9], b: [9, 0]}
        - {a: [0, 4, 9], b: [1, 9, 5]}
        - {a: [4, 0], b: [0, 5]}
        - {a: [2, 4, 0], b: [2, 0, 5]}
    inputs: [$a, $b]

  - name: matmul-types
    description: Integer sums are exact, also beyond the 53 bits of a double.
    op: MatMul
    dtype: [float64, bfloat16, int32, uint32, int64, uint64]
    shapes: [{m: 1, k: 33, n: 7}, {m: 5, k: 2, n: 17}, {m: 18, k: 67, n: 9}]
    inputs: [[m, k], [k, n]]

  - name: matmul-long-sums
    description: Long enough for a 16-bit accumulator or reduced operands to show.
    op: MatMul
    dtype: [float32, float16, bfloat16]
    matrix: {m: [1, 9], k: [1021, 4099], low: [-1, 0]}
    inputs: [[m, k], [k, 11]]
    data: {uniform: [$low, 1]}

  - name: matmul-values
    description: Zero times infinity is NaN, so a kernel may not skip zeros.
    op: MatMul
    dtype: [float32, float16, float64]
    matrix:
      values:
        - {label: nan, special: [.nan], special_share: 0.01}
        - {label: infinite, special: [.inf, -.inf], special_share: 0.01, sparse: 0.3}
        - {label: wide, log_uniform: [1e-3, 50], signed: true}
        - {label: sparse, sparse: 0.8}
      m: [1, 13]
    inputs: [[m, 19], [19, 21]]
    data: $values

  - name: matmul-empty-integers
    op: MatMul
    dtype: [int32, int64, uint32, uint64]
    inputs: [[3, 0], [0, 5]]

  - name: gemm-transposes
    op: Gemm
    dtype: [float32, float16]
    shapes: [{m: 1, k: 33, n: 17}, {m: 7, k: 1, n: 9}, {m: 13, k: 67, n: 1}, {m: 17, k: 17, n: 17}, {m: 5, k: 130, n: 35}]
    pairwise: true
    matrix: {ta: [0, 1], tb: [0, 1], constant: [false, true]}
    inputs:
      A: "[k, m] if ta else [m, k]"
      B: {shape: "[n, k] if tb else [k, n]", constant: $constant}
      C: [n]
    attrs: {transA: $ta, transB: $tb}

  - name: gemm-factors
    op: Gemm
    dtype: [float32, float64]
    pairwise: true
    matrix:
      factors: [{alpha: 1.0, beta: 1.0}, {alpha: 2.6, beta: -0.5}, {alpha: -1.0, beta: 0.0}, {alpha: 0.0, beta: 3.0}]
      c: [null, [], [1], [7], [1, 7], [5, 1], [5, 7]]
    where: alpha != 0 or c != null
    inputs: [[5, 19], [19, 7], $c]
    attrs: {alpha: $alpha, beta: $beta}

  - name: gemm-empty
    description: With k = 0 the result is beta·C.
    op: Gemm
    shapes: [{m: 3, k: 0, n: 5}, {m: 0, k: 4, n: 5}, {m: 3, k: 4, n: 0}]
    matrix: {beta: [1.0, 0.5], constant: [false, true]}
    inputs: [[m, k], {shape: [k, n], constant: $constant}, [n]]
    attrs: {beta: $beta}

  - name: gemm-types
    op: Gemm
    dtype: [float16, float64, bfloat16, int32, int64]
    matrix: {k: [9, 2053]}
    inputs: [[5, k], [11, k], [11]]
    attrs: {transB: 1, alpha: 2.0, beta: 3.0}

  - name: einsum-equations
    op: Einsum
    dtype: [float32, float16, float64, int64]
    matrix:
      form:
        - {label: identity, equation: "ij->ij", shapes: [[3, 5]]}
        - {label: transpose, equation: "ijk->kij", shapes: [[3, 5, 7]]}
        - {label: implicit_transpose, equation: "ji", shapes: [[3, 5]]}
        - {label: sum, equation: "ij->", shapes: [[9, 17]]}
        - {label: column_sums, equation: "ijk->j", shapes: [[3, 5, 7]]}
        - {label: trace, equation: "ii", shapes: [[9, 9]]}
        - {label: diagonal, equation: "...ii->...i", shapes: [[2, 5, 5]]}
        - {label: split_diagonal, equation: "iji->ji", shapes: [[4, 3, 4]]}
        - {label: leading_diagonal, equation: "iij->ij", shapes: [[4, 4, 4]]}
        - {label: inner_trace, equation: "aiib->ba", shapes: [[3, 3, 3, 3]]}
        - {label: triple_diagonal, equation: "iii->i", shapes: [[3, 3, 3]]}
        - {label: inner, equation: "i,i", shapes: [[67], [67]]}
        - {label: outer, equation: "i,j->ij", shapes: [[5], [9]]}
        - {label: elementwise, equation: "ij,ij->ij", shapes: [[5, 9], [5, 9]]}
        - {label: scalar, equation: ",ij->ji", shapes: [[], [3, 5]]}
        - {label: matmul, equation: "ik,kj->ij", shapes: [[7, 33], [33, 9]]}
        - {label: implicit_matmul, equation: "jk,ki", shapes: [[7, 33], [33, 9]]}
        - {label: spaces, equation: " i k , j k -> j i ", shapes: [[7, 17], [9, 17]]}
        - {label: capitals, equation: "aA,Ab->ba", shapes: [[3, 5], [5, 7]]}
        - {label: implicit_capitals, equation: "ak,kB", shapes: [[3, 5], [5, 7]]}
        - {label: scores, equation: "bqhd,bkhd->bhqk", shapes: [[2, 5, 3, 16], [2, 7, 3, 16]]}
        - {label: two_sums, equation: "abcd,dbe->eca", shapes: [[2, 3, 4, 5], [5, 3, 7]]}
        - {label: own_sums, equation: "ij,jk->i", shapes: [[5, 7], [7, 9]]}
        - {label: diagonal_product, equation: "ii,ij->j", shapes: [[5, 5], [5, 9]]}
        - {label: ellipsis, equation: "...ik,...kj->...ij", shapes: [[2, 3, 4, 9], [2, 3, 9, 5]]}
        - {label: ellipsis_broadcast, equation: "...ik,...kj", shapes: [[2, 1, 4, 9], [1, 3, 9, 5]]}
        - {label: ellipsis_inside, equation: "i...k,k->...i", shapes: [[4, 2, 3, 9], [9]]}
        - {label: unit_axes, equation: "bik,bkj->jbi", shapes: [[1, 1, 9], [1, 9, 5]]}
        - {label: chain, equation: "ij,jk,kl->il", shapes: [[3, 5], [5, 7], [7, 4]]}
        - {label: bilinear, equation: "bi,oij,bj->bo", shapes: [[2, 5], [3, 5, 7], [2, 7]]}
        - {label: no_rows, equation: "ik,kj->ij", shapes: [[0, 3], [3, 5]]}
    inputs: $shapes
    attrs: {equation: $equation}
