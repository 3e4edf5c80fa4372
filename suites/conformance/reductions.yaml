# Reductions over axes, and running sums.
suite: conformance

tests:
  - name: reduce-axes
    description: runtimes have a kernel for each pattern of kept and reduced axes
    op: $op
    dtype: float32
    pairwise: true
    matrix:
      op: &all
        [ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd,
         ReduceL1, ReduceL2, ReduceSumSquare, ReduceLogSum, ReduceLogSumExp]
      axes: [[0], [1], [-1], [0, 1], [2, 3], [1, 2], [0, 3], [3, 1], [-4, -2], [0, 2, 3], [0, 1, 2, 3], []]
      keepdims: [0, 1]
    inputs: [[3, 5, 4, 17], {values: $axes, constant: true}]
    attrs: {keepdims: $keepdims}

  - name: reduce-lengths
    op: $op
    dtype: float32
    pairwise: true
    matrix:
      op: *all
      n: [1, 2, 7, 8, 9, 15, 17, 31, 33, 64, 127, 257, 1031]
      along: [{label: rows, shape: [5, $n], axis: 1}, {label: columns, shape: [$n, 19], axis: 0}]
    inputs: [$shape, {values: [$axis]}]

  - name: reduce-types
    op: $op
    dtype: [float64, float16, bfloat16, int32, int64, uint32]
    matrix: {op: *all, axes: [[0], [1], [2], []]}
    where: dtype in ["float64", "float16", "bfloat16"] or op not in ["ReduceLogSum", "ReduceLogSumExp"]
    inputs: [[3, 7, 33], {values: $axes}]
    attrs: {keepdims: 0}

  - name: reduce-degenerate
    description: scalars, axes of length 1, and empty tensors
    op: $op
    dtype: float32
    shapes:
      - {label: scalar, shape: [[]], axes: [[]]}
      - {label: ones, shape: [[1, 1, 1]], axes: [[1]]}
      - {label: around-ones, shape: [[1, 9, 1, 5, 1]], axes: [[0, 2, 3]]}
      - {label: column, shape: [[16, 1]], axes: [[0], [1]]}
      - {label: empty-kept, shape: [[0, 5]], axes: [[1]]}
      - {label: empty-reduced, shape: [[2, 0, 3]], axes: [[1]]}
      - {label: empty-reduced-from-back, shape: [[2, 0]], axes: [[-1]]}
      - {label: empty-all, shape: [[2, 0]], axes: [[]]}
    matrix: {op: *all, keepdims: [0, 1]}
    where: op != "ReduceMean" or 0 not in shape or label == "empty-kept"
    inputs: [$shape, {values: $axes}]
    attrs: {keepdims: $keepdims}

  - name: reduce-empty-integers
    op: $op
    dtype: [int8, uint8, int32, int64, bool]
    matrix: {op: [ReduceMax, ReduceMin, ReduceProd]}
    where: op != "ReduceProd" or dtype in ["int32", "int64"]
    inputs: [[3, 0], {values: [1]}]

  - name: reduce-no-axes
    description: with the no-op flag nothing is reduced, but the square, the size or the logarithm is still taken
    op: $op
    dtype: float32
    shapes:
      - {label: omitted, axes: null}
      - {label: empty, axes: {values: []}}
      - {label: given, axes: {values: [1]}}
    matrix: {op: *all, noop: [0, 1]}
    inputs: [[3, 17], $axes]
    attrs: {noop_with_empty_axes: $noop}

  - name: reduce-axes-attribute
    op: $op
    opset: $opset
    dtype: float32
    pairwise: true
    matrix: {op: *all, opset: [10, 12, 17], axes: [null, [1], [0, 2]]}
    where: op != "ReduceSum" or opset < 13
    inputs: [[3, 5, 17]]
    attrs: {axes: $axes, keepdims: 0}

  - name: reduce-long
    description: a 16-bit accumulator stalls on these, and the sum behind a mean or a norm passes 65504
    op: $op
    dtype: [float32, float16, bfloat16]
    shapes:
      - {op: [ReduceSum, ReduceL1, ReduceSumSquare, ReduceLogSumExp], high: 1}
      - {op: [ReduceMean, ReduceL2, ReduceLogSum], high: [1, 100]}
    matrix:
      along:
        - {label: all, shape: [16411], axis: 0}
        - {label: rows, shape: [3, 4099], axis: 1}
        - {label: columns, shape: [4099, 3], axis: 0}
    where: dtype != 'float32' or label == 'all'
    inputs: [{shape: $shape, data: {uniform: [0, $high]}}, {values: [$axis]}]

  - name: reduce-large-mean
    op: $op
    dtype: [float32, float64]
    pairwise: true
    matrix:
      op: [ReduceSum, ReduceMean, ReduceL2, ReduceSumSquare, ReduceLogSumExp]
      mean: [1000, -1000]
      axis: [0, 1]
    inputs: [{shape: [33, 67], data: {normal: [$mean, 1]}}, {values: [$axis]}]

  - name: reduce-one-sign
    description: shows a max or a min that starts from zero, or from the smallest positive number
    op: $op
    dtype: [float32, float64, float16, int8, int32, int64]
    pairwise: true
    matrix:
      side: [{op: ReduceMax, offset: -64}, {op: ReduceMin, offset: 64}]
      axes: [[0], [1], []]
    inputs: [{shape: [5, 35], data: {uniform: [-60, 60], offset: $offset}}, {values: $axes}]

  - name: reduce-only-infinities
    description: shows a max or a min that starts from the largest finite number
    op: $op
    dtype: [float32, float64, float16]
    pairwise: true
    matrix:
      side: [{op: ReduceMax, value: -.inf}, {op: ReduceMin, value: .inf}, {op: ReduceLogSumExp, value: -.inf}]
      axes: [[0], [1], []]
    inputs: [{shape: [5, 35], data: {constant: $value}}, {values: $axes}]

  - name: reduce-not-finite
    op: $op
    dtype: [float32, float16]
    pairwise: true
    matrix:
      op: *all
      values: [{label: nan, special: [.nan]}, {label: infinities, special: [.inf, -.inf]}]
      axis: [0, 1]
    inputs: [{shape: [19, 35], data: {special: $special, special_share: 0.03}}, {values: [$axis]}]

  - name: reduce-extremes
    op: $op
    dtype: [int8, uint8, int32, uint32, int64, uint64]
    matrix: {op: [ReduceMax, ReduceMin], axis: [0, 1]}
    inputs: [{shape: [19, 35], data: {special: true, special_share: 0.05}}, {values: [$axis]}]

  - name: reduce-int64-close
    description: neighbours above 2^53, and values that differ only in their high word
    op: $op
    dtype: int64
    matrix:
      op: [ReduceMax, ReduceMin]
      values:
        - {label: neighbours, integers: [4611686018427387904, 4611686018427388003]}
        - {label: words, integers: [0, 40], scale: 2147483648, signed: true}
      axes: [[0], [1], []]
    inputs: [{shape: [9, 35], data: $values}, {values: $axes}]

  - name: reduce-bool
    op: $op
    dtype: bool
    matrix:
      side: [{op: ReduceMax, zeros: 0.96}, {op: ReduceMin, zeros: 0.03}]
      axes: [[0], [1], [2], [0, 1]]
    inputs: [{shape: [3, 5, 35], data: {constant: true, sparse: $zeros}}, {values: $axes}]

  - name: reduce-small-integers
    op: $op
    dtype: [int32, int64]
    pairwise: true
    matrix: {op: *all, axis: [0, 1]}
    inputs: [{shape: [9, 9, 17], data: {integers: [1, 9]}}, {values: [$axis]}]

  - name: reduceprod-large-integers
    op: ReduceProd
    dtype: [int32, int64]
    matrix: {n: [2, 3, 5]}
    inputs: [[17, n], {values: [1]}]

  - name: reducelogsumexp-masked
    description: -inf adds nothing, wherever it stands and however far the other values are from zero
    op: ReduceLogSumExp
    dtype: [float32, float64, float16]
    pairwise: true
    matrix: {mean: [0, -300, 300], axes: [[0], [1], [2], []]}
    inputs:
      - {shape: [5, 7, 17], data: {normal: [$mean, 3], special: [-.inf], special_share: 0.4}}
      - {values: $axes}

  - name: cumsum-modes
    op: CumSum
    dtype: [float32, float64, float16, int32, int64]
    matrix: {axis: [0, 1, -1], exclusive: [0, 1], reverse: [0, 1]}
    where: dtype == 'float32' or axis == 1
    inputs: [[3, 5, 17], {values: $axis}]
    attrs: {exclusive: $exclusive, reverse: $reverse}

  - name: cumsum-lengths
    op: CumSum
    dtype: float32
    matrix:
      n: [0, 2, 7, 8, 9, 31, 32, 33, 255, 257, 1025, 4099]
      mode: [{exclusive: 0, reverse: 0}, {exclusive: 1, reverse: 1}]
    inputs: [[3, n], {values: 1, dtype: int32, constant: true}]
    attrs: $mode

  - name: cumsum-long
    description: a 16-bit accumulator stalls on these
    op: CumSum
    dtype: [float32, float16, bfloat16]
    matrix: {along: [{label: rows, shape: [2, 8209], axis: 1}, {label: columns, shape: [8209, 2], axis: 0}]}
    inputs: [{shape: $shape, data: {uniform: [0, 1]}}, {values: $axis}]

  - name: cumsum-not-finite
    description: an exclusive sum must not see its own element
    op: CumSum
    dtype: float32
    matrix: {exclusive: [0, 1], reverse: [0, 1]}
    inputs: [{shape: [19, 17], data: {special: [.inf, -.inf, .nan, 1e30], special_share: 0.05}}, {values: 1}]
    attrs: {exclusive: $exclusive, reverse: $reverse}
