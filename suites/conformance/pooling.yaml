suite: conformance
tests:
  - name: pool-windows
    op: $op
    matrix:
      op: &pools
        - {label: Max, op: MaxPool}
        - {label: Average, op: AveragePool}
        - {label: Lp, op: LpPool}
      window: &windows
        - {label: 1d_k1, x: [9], k: [1], s: [2], d: [1], p: [0, 0]}
        - {label: 1d_k3, x: [34], k: [3], s: [2], d: [1], p: [1, 1]}
        - {label: 1d_lopsided, x: [17], k: [4], s: [3], d: [1], p: [0, 3]}
        - {label: 1d_dilated, x: [21], k: [3], s: [3], d: [2], p: [2, 0]}
        - {label: 1d_long, x: [130], k: [37], s: [5], d: [1], p: [4, 9]}
        - {label: 2d_k2, x: [7, 9], k: [2, 2], s: [2, 2], d: [1, 1], p: [0, 0, 0, 0]}
        - {label: 2d_k2_padded, x: [5, 5], k: [2, 2], s: [2, 2], d: [1, 1], p: [1, 1, 1, 1]}
        - {label: 2d_k3, x: [12, 18], k: [3, 3], s: [2, 2], d: [1, 1], p: [1, 1, 1, 1]}
        - {label: 2d_stride1, x: [5, 17], k: [3, 3], s: [1, 1], d: [1, 1], p: [1, 1, 1, 1]}
        - {label: 2d_lopsided, x: [8, 11], k: [3, 4], s: [2, 3], d: [1, 1], p: [0, 2, 1, 0]}
        - {label: 2d_gaps, x: [11, 12], k: [2, 2], s: [3, 4], d: [1, 1], p: [0, 0, 0, 0]}
        - {label: 2d_dilated, x: [10, 13], k: [2, 3], s: [1, 2], d: [3, 2], p: [1, 0, 0, 2]}
        - {label: 2d_whole, x: [5, 7], k: [5, 7], s: [1, 1], d: [1, 1], p: [0, 0, 0, 0]}
        - {label: 2d_overhanging, x: [2, 3], k: [4, 5], s: [1, 2], d: [1, 1], p: [2, 2, 1, 2]}
        - {label: 3d_k2, x: [5, 4, 7], k: [2, 2, 2], s: [2, 2, 2], d: [1, 1, 1], p: [0, 0, 0, 0, 0, 0]}
        - {label: 3d_lopsided, x: [4, 6, 8], k: [2, 3, 3], s: [1, 2, 3], d: [1, 1, 1], p: [1, 0, 2, 0, 1, 0]}
        - {label: 3d_dilated, x: [6, 5, 9], k: [2, 2, 3], s: [2, 1, 2], d: [2, 1, 2], p: [0, 1, 1, 1, 0, 0]}
      ceil: [0, 1]
      c: [3, 16]
    where: c == 3 or ceil == 0 and op != 'LpPool'
    inputs: ["[2, c] + x"]
    attrs: {kernel_shape: $k, strides: $s, dilations: $d, pads: $p, ceil_mode: $ceil}

  - name: pool-widths
    description: Rows around vector widths, with the usual 3×3 window.
    op: $op
    pairwise: true
    matrix: {op: *pools, w: [1, 2, 4, 7, 8, 15, 17, 33, 64, 65], s: [1, 2]}
    inputs: [[1, 5, 4, w]]
    attrs: {kernel_shape: [3, 3], strides: [$s, $s], pads: [1, 1, 1, 1]}

  - name: averagepool-count-padding
    op: AveragePool
    pairwise: true
    matrix: {window: *windows, ceil: [0, 1], c: [3, 16]}
    inputs: ["[1, c] + x"]
    data: {uniform: [1, 2]}
    attrs: {kernel_shape: $k, strides: $s, dilations: $d, pads: $p, ceil_mode: $ceil, count_include_pad: 1}

  - name: averagepool-each-pad
    description: One side is padded, so a divisor that reads another side's padding is wrong.
    op: AveragePool
    shapes:
      - {x: [[4, 4]], k: [[2, 2]], pads: [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]}
      - {x: [[3, 3, 3]], k: [[2, 2, 2]], pads: [[0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 0, 1]]}
    matrix: {counts: [0, 1]}
    inputs: ["[1, 2] + x"]
    attrs: {kernel_shape: $k, pads: $pads, count_include_pad: $counts}

  - name: pool-auto-pad
    description: No stride exceeds its window, since ONNX leaves a negative padding open.
    op: $op
    matrix:
      op: *pools
      mode: &modes [{label: upper, mode: SAME_UPPER}, {label: lower, mode: SAME_LOWER}, {label: valid, mode: VALID}]
      window:
        - {label: 1d, x: [10], k: [4], s: [3], unit: [1], wide: [2]}
        - {label: 2d_even, x: [8, 9], k: [2, 2], s: [1, 1], unit: [1, 1], wide: [2, 3]}
        - {label: 2d_strided, x: [8, 11], k: [3, 3], s: [2, 2], unit: [1, 1], wide: [2, 2]}
        - {label: 2d_mixed, x: [9, 14], k: [3, 4], s: [3, 2], unit: [1, 1], wide: [1, 2]}
        - {label: 3d, x: [4, 5, 7], k: [2, 3, 2], s: [1, 2, 2], unit: [1, 1, 1], wide: [2, 1, 2]}
      taps: [{label: dense, d: $unit}, {label: dilated, d: $wide}]
    inputs: ["[2, 3] + x"]
    attrs: {kernel_shape: $k, strides: $s, dilations: $d, auto_pad: $mode}

  - name: averagepool-same-count-padding
    op: AveragePool
    matrix: {mode: *modes, k: [2, 3, 4], s: [1, 2]}
    inputs: [[1, 2, 7, 8]]
    attrs: {kernel_shape: [$k, $k], strides: [$s, $s], auto_pad: $mode, count_include_pad: 1}

  - name: maxpool-values
    description: A maximum must start from minus infinity, not from zero, the padding or the lowest finite number.
    op: MaxPool
    dtype: [float32, float16, float64]
    pairwise: true
    matrix:
      values: &extremes
        - {label: negative, uniform: [-9, -1]}
        - {label: infinite, special: [.inf, -.inf], special_share: 0.1}
        - {label: mostly_neg_inf, special: [-.inf], special_share: 0.9}
        - {label: all_neg_inf, constant: -.inf}
      window: &few
        - {label: 1d, x: [19], k: [3], p: [1, 1]}
        - {label: 2d, x: [6, 9], k: [3, 3], p: [1, 1, 1, 1]}
        - {label: 3d, x: [3, 4, 5], k: [2, 2, 2], p: [0, 1, 0, 1, 0, 1]}
      c: [3, 16]
    inputs: ["[1, c] + x"]
    data: $values
    attrs: {kernel_shape: $k, pads: $p}

  - name: maxpool-integers
    op: MaxPool
    shapes:
      - {label: any, dtype: [int8, uint8, int16], values: {special: true}}
      - {label: negative, dtype: [int8, int16], values: {integers: [-128, -100]}}
    matrix: {window: *few, c: [1, 17, 32]}
    inputs: ["[2, c] + x"]
    data: $values
    attrs: {kernel_shape: $k, pads: $p}

  - name: maxpool-indices
    description: Indices count through the whole input, without its padding.
    op: MaxPool
    matrix: {window: *windows, order: [0, 1]}
    inputs: ["[2, 3] + x"]
    attrs: {kernel_shape: $k, strides: $s, dilations: $d, pads: $p, storage_order: $order}
    outputs: [Indices]

  - name: maxpool-wide-padding
    description: A dilated window can reach the input across more padding than it has taps.
    op: MaxPool
    matrix: {pad: [1, 2, 3]}
    inputs: [[1, 2, 9, 9]]
    attrs: {kernel_shape: [2, 2], dilations: [3, 3], pads: [$pad, $pad, $pad, $pad]}

  - name: pool-types
    op: $op
    dtype: [float16, float64, bfloat16]
    matrix: {op: *pools, window: *few}
    inputs: ["[2, 5] + x"]
    attrs: {kernel_shape: $k, pads: $p}

  - name: pool-old-opsets
    op: $op
    opset: $opset
    matrix: {op: *pools, opset: [7, 11, 18, 19]}
    inputs: [[1, 3, 7, 8]]
    attrs: {kernel_shape: [3, 2], strides: [2, 2], pads: [1, 0, 1, 1]}

  - name: pool-no-images
    op: $op
    matrix: {op: *pools}
    inputs: [[0, 3, 6, 6]]
    attrs: {kernel_shape: [2, 2]}

  - name: averagepool-values
    description: A window's sum may exceed float16, and a NaN reaches only the windows that hold it.
    op: AveragePool
    dtype: [float32, float16]
    matrix:
      values:
        - {label: large, uniform: [20000, 60000]}
        - {label: nan, special: [.nan], special_share: 0.01}
        - {label: infinite, special: [.inf, -.inf], special_share: 0.02}
      window: *few
    inputs: ["[2, 4] + x"]
    data: $values
    attrs: {kernel_shape: $k, pads: $p}

  - name: lppool-powers
    op: LpPool
    dtype: [float32, float16]
    matrix: {power: [1, 3, 4], window: *few}
    inputs: ["[2, 3] + x"]
    attrs: {kernel_shape: $k, pads: $p, p: $power}

  - name: globalpool-sizes
    op: $op
    dtype: [float32, float16]
    pairwise: true
    matrix:
      op: [{label: Max, op: GlobalMaxPool}, {label: Average, op: GlobalAveragePool}]
      pixels: [[1], [3], [17], [1, 1], [7, 7], [8, 8], [13, 5], [2, 3, 5]]
      c: [1, 19, 32]
    inputs: ["[2, c] + pixels"]

  - name: globalmaxpool-values
    op: GlobalMaxPool
    dtype: [float32, float16]
    matrix: {values: *extremes, pixels: [[2], [4, 4], [5, 7]], c: [3, 16]}
    inputs: ["[2, c] + pixels"]
    data: $values

  - name: globalaveragepool-long
    description: Sums that a 16-bit accumulator cannot hold.
    op: GlobalAveragePool
    dtype: [float32, float16, bfloat16]
    matrix: {side: [47, 96], high: [1, 200]}
    inputs: [[1, 2, side, side]]
    data: {uniform: [0, $high]}

  - name: globallppool-powers
    description: Opset 22 only adds bfloat16, but not every runtime has followed it.
    op: GlobalLpPool
    opset: $opset
    matrix: {opset: [21, 22], p: [1, 2, 3], pixels: [[9], [5, 7], [2, 3, 4]]}
    inputs: ["[2, 3] + pixels"]
    attrs: {p: $p}

  - name: maxunpool-windows
    op: MaxUnpool
    dtype: [float32, float16]
    matrix:
      window:
        - {label: 1d, x: [9], k: [2], s: [2], p: [0, 0], larger: [19]}
        - {label: 2d, x: [4, 5], k: [2, 2], s: [2, 2], p: [0, 0, 0, 0], larger: [9, 11]}
        - {label: 2d_padded, x: [4, 5], k: [3, 3], s: [2, 2], p: [1, 1, 1, 1], larger: [10, 12]}
        - {label: 2d_gaps, x: [3, 4], k: [2, 1], s: [3, 2], p: [0, 0, 0, 0], larger: [9, 8]}
        - {label: 3d, x: [2, 3, 2], k: [2, 2, 3], s: [2, 2, 3], p: [0, 1, 0, 0, 0, 1], larger: [4, 7, 8]}
      size: [{label: inferred, given: null}, {label: given, given: {values: "[2, 3] + $larger"}}]
    inputs: ["[2, 3] + x", "[2, 3] + x", $given]
    attrs: {kernel_shape: $k, strides: $s, pads: $p}
