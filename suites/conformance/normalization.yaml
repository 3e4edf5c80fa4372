suite: conformance
tests:
  - name: layernorm-lengths
    op: $op
    dtype: [float32, float16]
    pairwise: true
    matrix:
      op: &over_rows [{label: Layer, op: LayerNormalization}, {label: RMS, op: RMSNormalization}]
      n: [2, 3, 7, 8, 9, 16, 17, 31, 33, 64, 65, 127, 257, 1031, 4099]
    inputs: [[3, n], [n]]

  - name: layernorm-statistics
    description: >
      A large mean defeats E[x²] − E[x]², a tiny variance shows where epsilon goes, and large values overflow
      squares that are kept in 16 bits.
    op: $op
    dtype: [float32, float16, float64, bfloat16]
    pairwise: true
    matrix:
      op: *over_rows
      values: &statistics
        - {label: large_mean, normal: [1000, 1]}
        - {label: offset, normal: [20, 1]}
        - {label: tiny_variance, normal: [0, 0.002]}
        - {label: large_values, normal: [0, 3000]}
      n: [16, 61, 256]
    where: not (dtype in ['float16', 'bfloat16'] and values['normal'][0] == 1000)
    inputs: [[5, n], [n]]
    data: $values

  - name: layernorm-constant-rows
    description: The variance is zero, so only the bias is left.
    op: LayerNormalization
    dtype: [float32, float16, float64, bfloat16]
    pairwise: true
    matrix: {value: [0, 0.1, -3], n: [1, 7, 64]}
    inputs: {X: {shape: [2, n], data: {constant: $value}}, Scale: [n], B: [n]}

  - name: layernorm-axes
    op: LayerNormalization
    dtype: [float32, float16]
    pairwise: true
    matrix:
      rows:
        - {axis: 0, row: [2, 3, 5, 7]}
        - {axis: 1, row: [3, 5, 7]}
        - {axis: -2, row: [5, 7]}
        - {axis: 3, row: [7]}
      extra: [{label: plain, names: []}, {label: mean, names: [Mean]}, {label: both, names: [Mean, InvStdDev]}]
      constant: [false, true]
    inputs: {X: [2, 3, 5, 7], Scale: {shape: $row, constant: $constant}, B: {shape: $row, constant: $constant}}
    attrs: {axis: $axis}
    outputs: $names

  - name: layernorm-broadcast
    description: The scale need only broadcast to X.
    op: $op
    pairwise: true
    matrix: {op: *over_rows, axis: [1, 2], scale: [[], [1], [9], [4, 1], [1, 4, 9], [3, 1, 9], [3, 4, 9]]}
    inputs: [[3, 4, 9], $scale]
    attrs: {axis: $axis}

  - name: layernorm-epsilon
    op: $op
    dtype: [float32, float16]
    matrix: {op: *over_rows, epsilon: [0.0, 1e-12, 1e-6, 0.5]}
    inputs: [[4, 24], [24]]
    data: {normal: [0, 0.01]}
    attrs: {epsilon: $epsilon}

  - name: layernorm-special
    description: NaN and infinities stay in their own rows.
    op: $op
    dtype: [float32, float16]
    pairwise: true
    matrix: {op: *over_rows, value: [.nan, .inf], n: [5, 40]}
    inputs: [[9, n], [n]]
    data: {special: [$value], special_share: 0.005}

  - name: layernorm-no-rows
    op: $op
    matrix: {op: *over_rows, shape: [[0, 8], [2, 0, 8]]}
    inputs: [$shape, [8]]

  - name: rmsnorm-mixed-types
    description: The output has the scale's type.
    op: RMSNormalization
    matrix: {x: [float16, float32], scale: [float16, float32], axis: [0, -1]}
    inputs: {X: {shape: [3, 33], dtype: $x}, scale: {shape: [33], dtype: $scale}}
    attrs: {axis: $axis}

  - name: batchnorm-shapes
    op: BatchNormalization
    dtype: [float32, float16, float64]
    pairwise: true
    matrix:
      c: [1, 3, 16, 17]
      pixels: [[], [1], [19], [7, 9], [2, 3, 5]]
      constant: [false, true]
    inputs:
      - "[2, c] + pixels"
      - &channels {shape: [c], constant: $constant}
      - *channels
      - *channels
      - *channels

  - name: batchnorm-epsilon
    description: Variances at and below epsilon.
    op: BatchNormalization
    opset: $opset
    matrix: {opset: [7, 9, 14, 15], epsilon: [1e-5, 1e-3, 0.5]}
    inputs: [[2, 8, 5, 5], [8], [8], [8], {shape: [8], data: {log_uniform: [1e-8, 1e-2], sparse: 0.2}}]
    attrs: {epsilon: $epsilon}

  - name: batchnorm-edges
    op: BatchNormalization
    matrix: {edge: [{shape: [5], c: 1}, {shape: [0, 3, 4], c: 3}, {shape: [1, 67, 1, 1], c: 67}]}
    inputs: [$shape, [c], [c], [c], [c]]

  - name: batchnorm-special
    op: BatchNormalization
    dtype: [float32, float16, bfloat16]
    inputs: [[2, 4, 33], [4], [4], [4], [4]]
    data: {special: [.nan, .inf, -.inf]}

  - name: batchnorm-training
    description: The running variance is the population's, and momentum weighs the old statistics.
    op: BatchNormalization
    dtype: [float32, float64]
    pairwise: true
    matrix:
      values: *statistics
      shape: [[16, 3], [2, 3, 17], [3, 3, 5, 7]]
      momentum: [0.9, 0.25]
    inputs: [$shape, [3], [3], [3], [3]]
    data: $values
    attrs: {training_mode: 1, momentum: $momentum}
    outputs: [running_mean, running_var]

  - name: instancenorm-shapes
    op: InstanceNormalization
    dtype: [float32, float16]
    pairwise: true
    matrix: {c: [1, 3, 17], pixels: [[1], [2], [17], [8, 8], [31, 33], [2, 3, 5]]}
    inputs: ["[2, c] + pixels", [c], [c]]

  - name: instancenorm-statistics
    op: InstanceNormalization
    dtype: [float32, float16]
    pairwise: true
    matrix: {values: *statistics, pixels: [[16], [7, 9], [16, 16]], epsilon: [1e-5, 1e-2]}
    inputs: ["[2, 3] + pixels", [3], [3]]
    data: $values
    attrs: {epsilon: $epsilon}

  - name: groupnorm-groups
    description: Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
    op: GroupNormalization
    opset: $opset
    dtype: [float32, float16]
    pairwise: true
    matrix: {opset: [18, 21], groups: [1, 2, 3, 12], pixels: [[5], [7, 9], [2, 3, 4]]}
    inputs: ["[2, 12] + pixels", &per_opset ["12 if opset > 18 else groups"], *per_opset]
    attrs: {num_groups: $groups}

  - name: groupnorm-statistics
    op: GroupNormalization
    dtype: [float32, float16, float64]
    pairwise: true
    matrix: {values: *statistics, pixels: [[8], [9, 13]]}
    inputs: ["[2, 6] + pixels", [6], [6]]
    data: $values
    attrs: {num_groups: 3}

  - name: meanvariancenorm-axes
    op: MeanVarianceNormalization
    dtype: [float32, float16]
    pairwise: true
    matrix:
      axes: [null, [0, 1, 2, 3], [1], [3], [2, 3], [1, 2, 3], [0, 2], [-1, -2]]
      values: [{label: centred, normal: [0, 1]}, {label: offset, normal: [3, 1]}]
    inputs: [[3, 8, 5, 9]]
    data: $values
    attrs: {axes: $axes}

  - name: lpnorm-axes
    description: A row of zeros gives zeros.
    op: LpNormalization
    dtype: [float32, float16, float64]
    pairwise: true
    matrix:
      p: [1, 2]
      rows: [{shape: [3, 17], axis: -1}, {shape: [2, 3, 5], axis: 1}, {shape: [65, 2], axis: 0}, {shape: [9, 1], axis: 1}]
      values: [{label: usual, normal: [0, 1]}, {label: zeros, sparse: 0.6}, {label: large, normal: [0, 300]}]
    inputs: [$shape]
    data: $values
    attrs: {p: $p, axis: $axis}

  - name: lrn-windows
    description: An even window reaches further up than down.
    op: LRN
    pairwise: true
    matrix:
      size: [1, 2, 3, 5, 9]
      c: [1, 4, 17]
      factors:
        - {label: default, alpha: null, beta: null, bias: null}
        - {label: strong, alpha: 0.5, beta: 0.5, bias: 2.0}
        - {label: steep, alpha: 0.01, beta: 1.3, bias: 0.25}
    inputs: [[2, c, 3, 5]]
    attrs: {size: $size, alpha: $alpha, beta: $beta, bias: $bias}

  - name: lrn-special
    description: A NaN or an infinity reaches only the windows that hold it.
    op: LRN
    matrix: {value: [.nan, .inf]}
    inputs: [[1, 17, 3, 5]]
    data: {special: [$value], special_share: 0.02}
    attrs: {size: 3}

  - name: lrn-ranks
    op: LRN
    dtype: [float32, float16]
    matrix: {shape: [[2, 7, 9], [1, 7, 1, 1], [1, 7, 2, 3, 4]]}
    inputs: [$shape]
    attrs: {size: 3}
