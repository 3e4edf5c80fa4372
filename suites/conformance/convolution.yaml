suite: conformance
tests:
  - name: conv-windows
    description: Constant weights often take another kernel than fed ones.
    op: Conv
    pairwise: true
    matrix:
      window: &windows
        - {label: 1d_k1, x: [17], k: [1], s: [1], d: [1], p: [0, 0]}
        - {label: 1d_k5, x: [33], k: [5], s: [2], d: [1], p: [2, 2]}
        - {label: 1d_causal, x: [20], k: [3], s: [1], d: [4], p: [8, 0]}
        - {label: 2d_k1, x: [7, 9], k: [1, 1], s: [1, 1], d: [1, 1], p: [0, 0, 0, 0]}
        - {label: 2d_k1_strided, x: [8, 9], k: [1, 1], s: [2, 2], d: [1, 1], p: [0, 0, 0, 0]}
        - {label: 2d_k1_padded, x: [4, 5], k: [1, 1], s: [1, 1], d: [1, 1], p: [1, 0, 0, 2]}
        - {label: 2d_k3, x: [9, 17], k: [3, 3], s: [1, 1], d: [1, 1], p: [1, 1, 1, 1]}
        - {label: 2d_k3_strided, x: [10, 13], k: [3, 3], s: [2, 2], d: [1, 1], p: [0, 0, 1, 1]}
        - {label: 2d_k7, x: [12, 12], k: [7, 7], s: [2, 2], d: [1, 1], p: [3, 3, 3, 3]}
        - {label: 2d_lopsided, x: [8, 11], k: [2, 5], s: [1, 3], d: [1, 1], p: [1, 0, 0, 3]}
        - {label: 2d_dilated, x: [11, 12], k: [3, 2], s: [2, 1], d: [2, 3], p: [2, 0, 1, 3]}
        - {label: 2d_whole, x: [4, 5], k: [4, 5], s: [1, 1], d: [1, 1], p: [0, 0, 0, 0]}
        - {label: 2d_one_pixel, x: [1, 1], k: [3, 3], s: [1, 1], d: [1, 1], p: [1, 1, 1, 1]}
        - {label: 2d_column, x: [9, 1], k: [3, 1], s: [1, 1], d: [1, 1], p: [0, 0, 0, 0]}
        - {label: 3d_k3, x: [4, 5, 6], k: [3, 3, 3], s: [1, 1, 1], d: [1, 1, 1], p: [1, 1, 1, 1, 1, 1]}
        - {label: 3d_mixed, x: [5, 6, 7], k: [2, 1, 3], s: [1, 2, 2], d: [2, 1, 1], p: [0, 1, 2, 1, 0, 0]}
      channels:
        - {label: c1to1, c: 1, m: 1, g: 1}
        - {label: c3to17, c: 3, m: 17, g: 1}
        - {label: c16to32, c: 16, m: 32, g: 1}
        - {label: grouped, c: 6, m: 9, g: 3}
        - {label: depthwise, c: 16, m: 16, g: 16}
        - {label: depth_multiplier, c: 5, m: 10, g: 5}
      constant: [false, true]
    inputs:
      X: "[2, c] + x"
      W: {shape: "[m, c // g] + k", constant: $constant}
      B: {shape: [m], constant: $constant}
    attrs: {strides: $s, dilations: $d, pads: $p, group: $g}

  - name: conv-kernels
    description: Libraries pick a kernel by the filter's size and stride. An even one is padded more at one end.
    op: Conv
    dtype: [float32, float16]
    matrix:
      k: [2, 3, 4, 5]
      s: [1, 2]
      padding:
        - {label: none, before: 0, after: 0}
        - {label: upper, before: ($k - 1) // 2, after: $k // 2}
        - {label: before, before: $k - 1, after: 0}
      g: [1, 8]
    inputs: {X: [1, 8, 8, 10], W: {shape: [8, 8 // g, k, k], constant: true}}
    attrs: {pads: [$before, $before, $after, $after], strides: [$s, $s], group: $g}

  - name: conv-channels
    description: Channel counts around the blocks of packed layouts.
    op: Conv
    dtype: [float32, float16]
    pairwise: true
    matrix: {c: [4, 7, 8, 20, 33], m: [1, 7, 16, 31, 65], k: [1, 3]}
    inputs: {X: [1, c, 6, 7], W: {shape: [m, c, k, k], constant: true}}
    attrs: {kernel_shape: [$k, $k]}

  - name: conv-widths
    description: Rows around the widths of vector kernels, which treat both ends apart.
    op: Conv
    dtype: [float32, float16]
    pairwise: true
    matrix: {w: [1, 2, 3, 4, 5, 8, 15, 16, 31, 65], g: [1, 8], s: [1, 2]}
    inputs: {X: [1, 8, 3, w], W: {shape: [8, 8 // g, 3, 3], constant: $s == 1}}
    attrs: {pads: [1, 1, 1, 1], strides: [$s, $s], group: $g}

  - name: conv-auto-pad
    op: Conv
    matrix:
      mode: &modes [{label: upper, mode: SAME_UPPER}, {label: lower, mode: SAME_LOWER}, {label: valid, mode: VALID}]
      window: &automatic
        - {label: 1d, x: [10], k: [4], s: [3], d: [1]}
        - {label: 2d_even, x: [6, 7], k: [2, 4], s: [1, 1], d: [1, 1]}
        - {label: 2d_strided, x: [8, 9], k: [3, 3], s: [2, 2], d: [1, 1]}
        - {label: 2d_dilated, x: [8, 9], k: [2, 3], s: [1, 2], d: [3, 2]}
        - {label: 3d, x: [4, 5, 6], k: [2, 3, 2], s: [1, 2, 2], d: [1, 1, 1]}
      constant: [false, true]
    inputs: {X: "[2, 4] + x", W: {shape: "[6, 4] + k", constant: $constant}}
    attrs: {strides: $s, dilations: $d, auto_pad: $mode}

  - name: conv-types
    op: Conv
    dtype: [float16, float64, bfloat16]
    matrix: {window: *windows}
    inputs: {X: "[2, 14] + x", W: "[10, 7] + k", B: [10]}
    attrs: {strides: $s, dilations: $d, pads: $p, group: 2}

  - name: conv-long-sums
    description: Long enough for a 16-bit accumulator or reduced operands to show.
    op: Conv
    dtype: [float32, float16]
    matrix: {c: [129, 512], low: [-1, 0], k: [1, 3]}
    inputs: {X: [1, c, 5, 5], W: [8, c, k, k]}
    data: {uniform: [$low, 1]}

  - name: conv-special
    description: A pointwise window keeps a NaN or an infinity in its own pixel.
    op: Conv
    dtype: [float32, float16]
    matrix: {value: [.nan, .inf], g: [1, 8], constant: [false, true]}
    inputs:
      X: {shape: [2, 8, 5, 7], data: {special: [$value], special_share: 0.01}}
      W: {shape: [8, 8 // g, 1, 1], constant: $constant}
    attrs: {group: $g}

  - name: conv-no-images
    op: $op
    matrix: {op: [{label: Conv, op: Conv}, {label: ConvTranspose, op: ConvTranspose}], constant: [false, true]}
    inputs: {X: [0, 4, 5, 5], W: {shape: [4, 4, 3, 3], constant: $constant}}

  - name: convtranspose-windows
    op: ConvTranspose
    pairwise: true
    matrix:
      window: &transposed
        - {label: 1d_k1, x: [9], k: [1], s: [1], d: [1], p: [0, 0], o: [0]}
        - {label: 1d_k4, x: [17], k: [4], s: [2], d: [1], p: [1, 1], o: [0]}
        - {label: 1d_dilated, x: [7], k: [3], s: [2], d: [2], p: [0, 3], o: [1]}
        - {label: 2d_k2, x: [4, 5], k: [2, 2], s: [2, 2], d: [1, 1], p: [0, 0, 0, 0], o: [0, 0]}
        - {label: 2d_k3, x: [5, 9], k: [3, 3], s: [1, 1], d: [1, 1], p: [1, 1, 1, 1], o: [0, 0]}
        - {label: 2d_k3_strided, x: [4, 7], k: [3, 3], s: [2, 2], d: [1, 1], p: [1, 1, 1, 1], o: [1, 1]}
        - {label: 2d_gaps, x: [3, 4], k: [2, 1], s: [3, 2], d: [1, 1], p: [0, 0, 0, 0], o: [2, 0]}
        - {label: 2d_lopsided, x: [5, 4], k: [3, 4], s: [2, 3], d: [1, 1], p: [2, 0, 0, 3], o: [0, 2]}
        - {label: 2d_dilated, x: [4, 5], k: [2, 3], s: [2, 3], d: [3, 2], p: [1, 0, 0, 2], o: [1, 0]}
        - {label: 2d_one_pixel, x: [1, 1], k: [4, 4], s: [1, 1], d: [1, 1], p: [0, 0, 0, 0], o: [0, 0]}
        - {label: 3d, x: [2, 3, 4], k: [2, 3, 2], s: [2, 1, 2], d: [1, 1, 2], p: [0, 1, 1, 0, 0, 0], o: [1, 0, 1]}
      channels:
        - {label: c1to1, c: 1, m: 1, g: 1}
        - {label: c17to5, c: 17, m: 5, g: 1}
        - {label: c5to33, c: 5, m: 33, g: 1}
        - {label: grouped, c: 6, m: 9, g: 3}
        - {label: depthwise, c: 8, m: 8, g: 8}
      constant: [false, true]
    inputs:
      X: "[2, c] + x"
      W: {shape: "[c, m // g] + k", constant: $constant}
      B: {shape: [m], constant: $constant}
    attrs: {strides: $s, dilations: $d, pads: $p, output_padding: $o, group: $g}

  - name: convtranspose-types
    op: ConvTranspose
    dtype: [float16, float64]
    matrix: {window: *transposed}
    inputs: {X: "[1, 4] + x", W: "[4, 3] + k"}
    attrs: {strides: $s, dilations: $d, pads: $p, output_padding: $o}

  - name: convtranspose-auto-pad
    description: No stride exceeds its window, since ONNX leaves a negative padding open.
    op: ConvTranspose
    matrix: {mode: *modes, window: *automatic}
    inputs: {X: "[2, 4] + x", W: "[4, 3] + k"}
    attrs: {strides: $s, dilations: $d, auto_pad: $mode}

  - name: convtranspose-output-shape
    description: The whole result is 9×12, plus the output padding. An odd crop falls at the start unless SAME_UPPER.
    op: ConvTranspose
    matrix:
      size: [[9, 12], [8, 11], [7, 9], [8, 10]]
      mode: [{label: notset, mode: NOTSET}, {label: upper, mode: SAME_UPPER}, {label: lower, mode: SAME_LOWER}]
      extra: [0, 1]
    inputs: {X: [1, 2, 4, 5], W: [2, 3, 3, 4]}
    attrs: {strides: [2, 2], output_shape: $size, auto_pad: $mode, output_padding: [$extra, $extra]}
