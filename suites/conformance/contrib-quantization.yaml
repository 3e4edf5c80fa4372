suite: conformance
tests:
  - name: ms-nbits
    description: Whole and partial blocks, for one row and for several.
    op: com.microsoft.MatMulNBits
    dtype: [float32, float16]
    pairwise: true
    matrix: {bits: [2, 4, 8], block: [16, 128], k: [128, 300], m: [1, 9]}
    inputs:
      A: [m, k]
      B: &packed {shape: [17, (k + block - 1) // block, block * bits // 8], constant: true}
      scales: &scales {shape: [17, (k + block - 1) // block], constant: true}
    attrs: &sizes {K: $k, N: 17, bits: $bits, block_size: $block}

  - name: ms-nbits-zero-points
    description: Three blocks leave a packed zero point's last byte half used. Level 4 lets A be rounded to int8.
    op: com.microsoft.MatMulNBits
    matrix:
      bits: [4, 8]
      block: [32]
      k: [96]
      level: [0, 1, 4]
      zeros: [{label: packed, type: uint8, width: $((3 * bits + 7) // 8)}, {label: floats, type: float32, width: 3}]
    where: bits == 4 or type == 'uint8'
    inputs:
      A: [2, 5, k]
      B: *packed
      scales: *scales
      zero_points: {shape: [17, width], dtype: $type, constant: true}
      bias: {shape: [17], constant: true}
    attrs: {<<: *sizes, accuracy_level: $level}

  - name: ms-dynamic-matmul
    op: com.microsoft.DynamicQuantizeMatMul
    matrix: &products {weights: [int8, uint8], k: [7, 257], scale: [[], [17]]}
    inputs: [[2, 5, k], {shape: [k, 17], dtype: $weights, constant: true}, $scale, $scale, [17]]

  - name: ms-integer-to-float
    op: com.microsoft.MatMulIntegerToFloat
    dtype: &bytes [uint8, int8]
    matrix: *products
    where: &usual dtype == 'uint8' or weights == 'int8'
    inputs: [[2, 5, k], {shape: [k, 17], dtype: $weights}, [], $scale, [], $scale, [17]]

  - name: ms-qgemm
    op: com.microsoft.QGemm
    dtype: *bytes
    pairwise: true
    matrix: {<<: *products, result: [{label: float, y: null}, {label: requantised, y: []}]}
    where: *usual
    inputs: [[9, k], [], [], {shape: [17, k], dtype: $weights}, $scale, $scale, [17], $y, $y]
    attrs: {transB: 1, alpha: 0.75}

  - name: ms-qlinear-conv
    op: com.microsoft.QLinearConv
    dtype: *bytes
    matrix: {group: [1, 9], scale: [[], [9]]}
    inputs: [[1, 7, 9, 9], [], [], [9, 9 // group, 3, 3], $scale, $scale, [], [], [9]]
    attrs: {channels_last: 1, group: $group, pads: [1, 0, 1, 1], strides: [1, 2]}

  - name: ms-qlinear-binary
    op: $op
    dtype: *bytes
    matrix:
      op: [{label: Add, op: com.microsoft.QLinearAdd}, {label: Mul, op: com.microsoft.QLinearMul}]
      other: [[], [67], [9, 1], [3, 9, 67]]
    inputs: [[3, 9, 67], [], [], $other, [], [], [], []]

  - name: ms-qlinear-leaky-relu
    op: com.microsoft.QLinearLeakyRelu
    dtype: *bytes
    matrix: {n: [3, 1031]}
    inputs: [[3, n], [], [], [], []]
    attrs: {alpha: 0.2}

  - name: ms-qlinear-sigmoid
    op: com.microsoft.QLinearSigmoid
    dtype: *bytes
    matrix: {n: [3, 1031]}
    inputs: [[3, n], [], [], [], []]

  - name: ms-qlinear-softmax
    description: Before opset 13 the input is flattened from `axis` on.
    op: com.microsoft.QLinearSoftmax
    dtype: *bytes
    matrix: {version: [11, 13], axis: [1, -1]}
    inputs: [[9, 3, 5], [], [], [], []]
    attrs: {opset: $version, axis: $axis}

  - name: ms-qlinear-average-pool
    op: com.microsoft.QLinearAveragePool
    dtype: *bytes
    matrix: {channels_last: [0, 1], count_include_pad: [0, 1]}
    inputs: &image [[2, 7, 9, 17], [], [], [], []]
    attrs:
      kernel_shape: [3, 2]
      strides: [2, 1]
      pads: [1, 0, 1, 1]
      channels_last: $channels_last
      count_include_pad: $count_include_pad

  - name: ms-qlinear-global-pool
    op: com.microsoft.QLinearGlobalAveragePool
    dtype: *bytes
    matrix: {channels_last: [0, 1]}
    inputs: *image
    attrs: {channels_last: $channels_last}

  - name: ms-qlinear-mean
    op: com.microsoft.QLinearReduceMean
    dtype: *bytes
    matrix: {keepdims: [0, 1]}
    inputs: *image
    attrs: {axes: [1, -2], keepdims: $keepdims}

  - name: ms-qlinear-where
    op: com.microsoft.QLinearWhere
    dtype: *bytes
    inputs: [[3, 9, 17], [9, 17], [], [], [3, 1, 17], [], [], [], []]

  - name: ms-qlinear-concat
    op: com.microsoft.QLinearConcat
    dtype: *bytes
    matrix: {axis: [0, -1]}
    inputs: [[], [], [5, 33], &scale {shape: [], dtype: float32}, [], [5, 33], *scale, []]
    attrs: {axis: $axis}

  - name: ms-quantize
    op: com.microsoft.QuantizeLinear
    matrix: {levels: [uint8, int8, uint16, int16], scale: [[], [5]]}
    inputs: [[3, 5, 33], $scale, {shape: $scale, dtype: $levels}]

  - name: ms-dequantize
    op: com.microsoft.DequantizeLinear
    dtype: [uint8, int8, uint16, int16]
    matrix: {scale: [[], [5]]}
    inputs: [[3, 5, 33], $scale, $scale]
