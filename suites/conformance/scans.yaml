# Running products and log-sums, determinants, and functions for small arguments.
suite: conformance

tests:
  - name: cumprod
    op: CumProd
    dtype: [float32, float16, bfloat16, float64, int32, int64]
    pairwise: true
    matrix: {exclusive: [0, 1], reverse: [0, 1], axis: [0, -1]}
    inputs: [[5, 3, 17], {values: $axis}]
    attrs: {exclusive: $exclusive, reverse: $reverse}

  - name: cumprod-values
    description: An exclusive product that divides by its own element fails at a zero.
    op: CumProd
    matrix: {exclusive: [0, 1], values: [{label: zeros, sparse: 0.1}, {label: infinite, special: [.inf, .nan, 0], special_share: 0.1}]}
    inputs: [{shape: [9, 7], data: $values}, {values: 1}]
    attrs: {exclusive: $exclusive}

  - name: cumprod-lengths
    op: CumProd
    matrix: {n: [0, 1, 33, 1031]}
    inputs: [[2, n], {values: 1, dtype: int32}]

  - name: logcumsumexp
    op: LogCumSumExp
    dtype: &floats [float32, float16, bfloat16, float64]
    matrix:
      axis: [0, -1]
      logits:
        - {label: usual, normal: [0, 3]}
        - {label: large, normal: [1000, 3]}
        - {label: wide, normal: [0, 100]}
        - {label: masked, normal: [0, 3], special: [-.inf], special_share: 0.6}
        - {label: infinite, normal: [0, 3], special: [.inf, .nan], special_share: 0.02}
    inputs: [{shape: [7, 67], data: $logits}]
    attrs: {axis: $axis}

  - name: logcumsumexp-long
    description: A running result that is rounded to 16 bits stops growing.
    op: LogCumSumExp
    dtype: *floats
    inputs: [{shape: [4099], data: {normal: [0, 1]}}]

  - name: det
    op: Det
    dtype: *floats
    matrix: {shape: [[1, 1], [9, 2, 2], [2, 5, 3, 3], [7, 4, 4], [3, 17, 17]]}
    inputs: [$shape]

  - name: det-pivots
    description: Zeros on the diagonal, and singular matrices.
    op: Det
    matrix: {values: [{label: sparse, sparse: 0.5}, {label: whole, integers: [-1, 1]}]}
    inputs: [{shape: [33, 4, 4], data: $values}]

  - name: det-empty
    op: Det
    matrix: {shape: [[0, 3, 3], [2, 0, 0]]}
    inputs: [$shape]

  - name: near-zero
    description: exp(x) − 1 and log(1 + x) as written lose every digit of a small x.
    op: $op
    dtype: *floats
    matrix:
      op: [Expm1, Log1p]
      values:
        - {label: usual, scale: 1}
        - {label: small, log_uniform: [1e-12, 1e-2], signed: true}
        - {label: special, special: true}
    inputs: [{shape: [3, 67], data: $values}]

  - name: scatter-old-opset
    op: Scatter
    dtype: [float32, float16, bfloat16, float64, int32]
    matrix: {axis: [0, 1]}
    inputs: [[5, 7], [3, 4], [3, 4]]
    attrs: {axis: $axis}
