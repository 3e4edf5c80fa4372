# The positions of the largest or smallest values.
suite: conformance

tests:
  - name: arg-axes
    op: $op
    dtype: float32
    matrix: {op: &both [ArgMax, ArgMin], axis: [0, 1, 2, -1, -3], keepdims: [0, 1]}
    inputs: [[3, 5, 17]]
    attrs: {axis: $axis, keepdims: $keepdims}

  - name: arg-ties
    description: the first or the last of equal values, even when they fall in different vector lanes
    op: $op
    dtype: [float32, int8]
    pairwise: true
    matrix:
      op: *both
      last: [0, 1]
      n: [2, 7, 16, 17, 33, 257, 1031]
      along: [{label: rows, shape: [19, $n], axis: 1}, {label: columns, shape: [$n, 19], axis: 0}]
    inputs: [{shape: $shape, data: {integers: [-3, 3]}}]
    attrs: {axis: $axis, select_last_index: $last}

  - name: arg-types
    op: $op
    dtype: [float32, float64, float16, bfloat16, int8, uint8, int16, int32, uint32, int64, uint64]
    matrix:
      op: *both
      values: [{label: usual, sparse: 0}, {label: special, special: true, special_share: 0.05}]
    inputs: [{shape: [19, 35], data: $values}]
    attrs: {axis: 1}

  - name: arg-hard-values
    op: $op
    matrix:
      op: *both
      last: [0, 1]
      kind:
        - {label: negative, dtype: float32, values: {uniform: [-9, -1]}}
        - {label: positive, dtype: float32, values: {uniform: [1, 9]}}
        - {label: infinities, dtype: float32, values: {choice: [-.inf, .inf]}}
        - {label: zeros, dtype: float32, values: {choice: [-0.0, 0.0]}}
        - {label: nan_rows, dtype: float32, values: {special: [.nan], special_at: rows}}
        - {label: neighbours, dtype: float64, values: {uniform: [1, 1.00000001]}}
        - {label: neighbours, dtype: int64, values: {integers: [4611686018427387904, 4611686018427387920]}}
    where: last == 1 or label != "zeros"
    inputs: [{shape: [67, 3], data: $values}]
    attrs: {axis: 1, select_last_index: $last}

  - name: arg-long
    description: positions that do not fit 16 bits
    op: $op
    dtype: [float32, float16]
    matrix: {op: *both}
    inputs: [{shape: [70001], data: {integers: [0, 50]}}]
    attrs: {select_last_index: 1}

  - name: arg-empty-batch
    op: $op
    dtype: float32
    matrix: {op: *both, keepdims: [0, 1], opset: [11, 13]}
    opset: $opset
    inputs: [[0, 5]]
    attrs: {axis: 1, keepdims: $keepdims}

  - name: topk-sizes
    description: runtimes choose among a scan, a heap and a sort by k and the length
    op: TopK
    dtype: float32
    shapes:
      - {n: 1, k: 1}
      - {n: 17, k: [1, 2, 5, 16, 17]}
      - {n: 257, k: [1, 3, 4, 33, 128, 257]}
      - {n: 4099, k: [1, 50, 1025]}
    matrix:
      largest: [0, 1]
      values: [{label: distinct, normal: [0, 1]}, {label: ties, integers: [-3, 3]}]
    inputs: [{shape: [3, n], data: $values}, {values: [$k]}]
    attrs: {largest: $largest}

  - name: topk-unsorted
    op: TopK
    dtype: [float32, int64]
    matrix: {k: [2, 9, 100, 257], largest: [0, 1]}
    inputs: [{shape: [5, 257], data: {integers: [-99, 99]}}, {values: [$k]}]
    attrs: {sorted: 0, largest: $largest}

  - name: topk-axes
    op: TopK
    dtype: [float32, float64, float16, int8, uint8, int32, int64]
    pairwise: true
    matrix: {axis: [0, 1, -1], largest: [0, 1]}
    inputs: [[5, 7, 17], {values: [3], constant: true}]
    attrs: {axis: $axis, largest: $largest}

  - name: topk-hard-values
    op: TopK
    matrix:
      largest: [0, 1]
      k: [1, 9]
      kind:
        - {label: negative, dtype: float32, values: {uniform: [-9, -1]}}
        - {label: infinities, dtype: float32, values: {special: [-.inf, .inf], special_share: 0.9}}
        - {label: nan, dtype: float32, values: {special: [.nan], special_share: 0.05}}
        - {label: nan_rows, dtype: float16, values: {special: [.nan], special_at: rows}}
        - {label: extremes, dtype: int32, values: special}
        - {label: neighbours, dtype: int64, values: {integers: [4611686018427387904, 4611686018427387920]}}
    inputs: [{shape: [19, 13], data: $values}, {values: [$k]}]
    attrs: {largest: $largest}

  - name: topk-empty-batch
    op: TopK
    dtype: float32
    inputs: [[0, 5], {values: [2]}]

  - name: topk-attribute
    op: TopK
    opset: 9
    dtype: float32
    matrix: {axis: [0, 1]}
    inputs: [[7, 17]]
    attrs: {k: 3, axis: $axis}
