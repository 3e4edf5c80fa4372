suite: conformance
tests:
  - name: quantize-granularity
    description: Per tensor, per axis and in blocks, of which the last may be short.
    op: QuantizeLinear
    dtype: [float32, float16]
    pairwise: true
    matrix:
      to: &levels [uint8, int8, uint16, int16, uint4, int4, float8_e4m3fn, float8_e5m2]
      scales: &granularities
        - {label: tensor, x: [3, 67], s: [], axis: null, block: null}
        - {label: rows, x: [5, 17], s: [5], axis: 0, block: null}
        - {label: channels, x: [2, 3, 7], s: [3], axis: null, block: null}
        - {label: last_axis, x: [3, 9], s: [9], axis: -1, block: null}
        - {label: row_blocks, x: [3, 37], s: [3, 3], axis: 1, block: 16}
        - {label: column_blocks, x: [2, 7, 5], s: [2, 2, 5], axis: -2, block: 4}
    inputs: [$x, $s, {shape: $s, dtype: $to}]
    attrs: {axis: $axis, block_size: $block}

  - name: quantize-ties
    description: Halves round to even before the zero point is added, which shows when it is odd.
    op: QuantizeLinear
    dtype: [float32, float16, bfloat16, float64]
    pairwise: true
    matrix:
      to: [uint8, int8, int16, int4]
      zero: [0, 3]
      step: [0.25, 2]
      scales: [{label: tensor, s: [], block: null}, {label: blocks, s: [3, 3], block: 16}]
    inputs:
      x: {shape: [3, 37], data: {integers: [-24, 24], scale: $step / 2}}
      y_scale: {shape: $s, data: {constant: $step}}
      y_zero_point: {shape: $s, dtype: $to, data: {constant: $zero}}
    attrs: {block_size: $block}

  - name: quantize-saturation
    description: Quotients beyond any 32-bit integer must still saturate on their own side.
    op: QuantizeLinear
    dtype: [float32, float16]
    matrix:
      to: *levels
      scales: [{label: tensor, s: [], block: null}, {label: axis, s: [19], block: null}, {label: blocks, s: [3, 5], block: 4}]
    inputs:
      x: {shape: [3, 19], data: {log_uniform: [1e-4, 60000], signed: true, special: [.inf, -.inf], special_share: 0.1}}
      y_scale: {shape: $s, data: {uniform: [1e-5, 2e-5], scale: 1 if $dtype == 'float32' else 100}}
      y_zero_point: {shape: $s, dtype: $to}
    attrs: {block_size: $block}

  - name: quantize-float8-overflow
    description: Without saturation, too large a value becomes NaN or infinite.
    op: QuantizeLinear
    matrix:
      to: [float8_e4m3fn, float8_e5m2]
      saturate: [0, 1]
      sizes: [{low: 1e-6, high: 1e6}, {low: 800, high: 1100}, {low: 100000, high: 140000}]
    inputs:
      x: {shape: [257], data: {log_uniform: [$low, $high], signed: true, special: [.nan], special_share: 0.02}}
      y_scale: {values: 2}
      y_zero_point: {shape: [], dtype: $to}
    attrs: {saturate: $saturate}

  - name: quantize-output-type
    description: Without a zero point the type is output_dtype, or else uint8.
    op: QuantizeLinear
    matrix: {to: [null, int8, int16, int4], n: [0, 7, 16, 131]}
    inputs: [{shape: [n], data: {uniform: [-0.3, 1]}}, []]
    attrs: {output_dtype: $to}

  - name: quantize-old-opsets
    op: $op
    opset: $opset
    matrix:
      op: [{label: Quantize, op: QuantizeLinear}, {label: Dequantize, op: DequantizeLinear}]
      opset: [10, 13, 19, 21]
    inputs: [[3, 11], [], []]

  - name: quantize-one-block
    description: The scale has a single value, yet is blocked.
    op: $op
    matrix: {op: [{label: Quantize, op: QuantizeLinear}, {label: Dequantize, op: DequantizeLinear}]}
    inputs: [[13], [1], [1]]
    attrs: {axis: 0, block_size: 16}

  - name: dequantize-granularity
    op: DequantizeLinear
    dtype: *levels
    pairwise: true
    matrix: {scales: *granularities, to: [float32, float16]}
    where: to == 'float32' or dtype not in ['uint16', 'int16']
    inputs: [$x, {shape: $s, dtype: $to}, $s]
    attrs: {axis: $axis, block_size: $block}

  - name: dequantize-extremes
    description: The difference from the zero point does not fit the input's type.
    op: DequantizeLinear
    dtype: [uint8, int8, uint16, int16, uint4, int4]
    matrix: {n: [7, 33]}
    inputs:
      x: {shape: [8, n], data: {special: true, special_share: 0.8}}
      x_scale: [8]
      x_zero_point: {shape: [8], data: {special: true, special_share: 1}}
    attrs: {axis: 0}

  - name: dequantize-no-zero-point
    op: DequantizeLinear
    dtype: [uint8, int8, int4, int32, float8_e4m3fn, float8_e5m2]
    matrix: {n: [0, 5, 259], constant: [false, true]}
    inputs: [{shape: [n], data: special}, {shape: [], constant: $constant}]

  - name: dequantize-output-type
    op: DequantizeLinear
    matrix: {scale: [float32, float16], to: [float32, float16, bfloat16]}
    inputs: [[3, 11], {shape: [], dtype: $scale}, []]
    attrs: {output_dtype: $to}

  - name: dynamicquantize-ranges
    description: The range always includes zero.
    op: DynamicQuantizeLinear
    matrix:
      values:
        - {label: both_signs, uniform: [-1, 3]}
        - {label: positive, uniform: [5, 9]}
        - {label: negative, uniform: [-9, -5]}
        - {label: tiny, uniform: [-1e-20, 3e-20]}
        - {label: huge, uniform: [-1e30, 3e30]}
        - {label: zeros, constant: 0}
        - {label: ties, integers: [-6, 504], scale: 0.5, special: [-3, 252]}
      shape: [[1], [7], [3, 67], [5, 1031]]
    inputs: [$shape]
    data: $values

  - name: matmulinteger-sizes
    description: Integer kernels take k in groups of four, and n in groups of 8 or 16.
    op: MatMulInteger
    shapes:
      - {m: [1, 6], k: [1, 2, 3, 5, 17, 67, 259], n: 9}
      - {m: 5, k: 13, n: [1, 7, 16, 33]}
    matrix:
      types: &pairs [{a: uint8, b: uint8}, {a: uint8, b: int8}, {a: int8, b: int8}]
    inputs: [{shape: [m, k], dtype: $a}, {shape: [k, n], dtype: $b, constant: $k % 3 == 2}, [], []]

  - name: matmulinteger-extremes
    description: Pairs of extreme products saturate a 16-bit sum, and long sums pass float32's 24 bits.
    op: MatMulInteger
    matrix:
      types: &extremes
        - {label: u8u8, a: uint8, b: uint8, av: [254, 255], bv: [253, 255]}
        - {label: u8s8_high, a: uint8, b: int8, av: [254, 255], bv: [125, 127]}
        - {label: u8s8_low, a: uint8, b: int8, av: [254, 255], bv: [-128, -127]}
        - {label: s8s8, a: int8, b: int8, av: [-128, -128, 127], bv: [-128, -128, 127]}
        - {label: s8u8, a: int8, b: uint8, av: [-128, -127], bv: [254, 255]}
      k: [2, 35, 2051]
      constant: [false, true]
    inputs:
      A: {shape: [3, k], dtype: $a, data: {choice: $av}}
      B: {shape: [k, 5], dtype: $b, data: {choice: $bv}, constant: $constant}

  - name: matmulinteger-zero-points
    op: MatMulInteger
    matrix:
      types: *pairs
      form:
        - {label: only_a, A: [4, 9], B: [9, 5], az: [], bz: null}
        - {label: only_b, A: [4, 9], B: [9, 5], az: null, bz: []}
        - {label: per_column, A: [4, 9], B: [9, 5], az: [1], bz: [5]}
        - {label: per_row, A: [4, 9], B: [9, 5], az: [4], bz: []}
        - {label: batched, A: [2, 4, 9], B: [2, 9, 5], az: [], bz: [2, 1, 5]}
        - {label: broadcast, A: [2, 1, 4, 9], B: [3, 9, 5], az: [], bz: []}
        - {label: vectors, A: [9], B: [9], az: [], bz: []}
    inputs: [{shape: $A, dtype: $a}, {shape: $B, dtype: $b}, $az, $bz]

  - name: matmulinteger-empty
    description: With k = 0 the result is zeros.
    op: MatMulInteger
    shapes: &empty [{m: 3, k: 0, n: 5}, {m: 17, k: 0, n: 33}, {m: 0, k: 4, n: 5}, {m: 3, k: 4, n: 0}]
    matrix: {types: *pairs}
    inputs: [{shape: [m, k], dtype: $a}, {shape: [k, n], dtype: $b}, [], []]

  - name: qlinearmatmul-sizes
    op: QLinearMatMul
    shapes:
      - {m: [1, 6], k: [1, 3, 17, 67, 1027], n: 19}
      - {m: 5, k: 13, n: [1, 8, 33]}
    matrix: {types: *pairs, per: [{label: tensor, s: []}, {label: column, s: [$n]}]}
    inputs: [{shape: [m, k], dtype: $a}, [], [], {shape: [k, n], dtype: $b, constant: $m > 1}, $s, $s, [], []]

  - name: qlinearmatmul-empty
    description: With k = 0 the result is the output's zero point.
    op: QLinearMatMul
    shapes: *empty
    matrix: {types: *pairs}
    inputs: [{shape: [m, k], dtype: $a}, [], [], {shape: [k, n], dtype: $b}, [], [], [], []]

  - name: qlinearmatmul-batches
    op: QLinearMatMul
    dtype: [uint8, int8]
    matrix:
      operands: [{A: [2, 4, 9], B: [9, 5]}, {A: [2, 1, 4, 9], B: [3, 9, 5]}, {A: [9], B: [9, 5]}, {A: [4, 9], B: [9]}]
    inputs: [$A, [], [], $B, [], [], [], []]

  - name: qlinearmatmul-ties
    description: With scales that are powers of two, halves round to even before the zero point is added.
    op: QLinearMatMul
    dtype: [uint8, int8]
    matrix: {zero: [64, 65], n: [3, 33]}
    inputs:
      a: {shape: [9, 5], data: {integers: [0, 6]}}
      a_scale: {values: 0.5}
      a_zero_point: {values: 3}
      b: {shape: [5, n], data: {integers: [0, 6]}}
      b_scale: {values: 0.25}
      b_zero_point: {values: 3}
      y_scale: {values: 0.25}
      y_zero_point: {values: $zero}

  - name: qlinearmatmul-types
    op: QLinearMatMul
    dtype: [uint8, float8_e4m3fn]
    matrix: {scale: [float32, float16]}
    inputs: [[4, 19], {shape: [], dtype: $scale}, [], [19, 5], [], [], [], []]

  - name: convinteger-windows
    description: The padding holds the zero point, not zero.
    op: ConvInteger
    matrix:
      types: *pairs
      window: &windows
        - {label: 1d, x: [19], k: [4], s: [2], d: [1], p: [1, 2]}
        - {label: 2d_k1, x: [5, 7], k: [1, 1], s: [1, 1], d: [1, 1], p: [0, 0, 0, 0]}
        - {label: 2d_k3, x: [6, 9], k: [3, 3], s: [1, 1], d: [1, 1], p: [1, 1, 1, 1]}
        - {label: 2d_k5, x: [7, 8], k: [5, 5], s: [2, 2], d: [1, 1], p: [2, 2, 2, 2]}
        - {label: 2d_dilated, x: [9, 8], k: [3, 2], s: [2, 1], d: [2, 3], p: [2, 0, 1, 3]}
        - {label: 3d, x: [3, 4, 5], k: [2, 1, 3], s: [1, 2, 1], d: [1, 1, 1], p: [0, 1, 1, 1, 0, 0]}
      channels: [{label: c3to7, c: 3, m: 7, g: 1}, {label: grouped, c: 10, m: 6, g: 2}]
    inputs: [{shape: "[2, c] + x", dtype: $a}, {shape: "[m, c // g] + k", dtype: $b}, [], []]
    attrs: {strides: $s, dilations: $d, pads: $p, group: $g}

  - name: convinteger-zero-points
    op: ConvInteger
    matrix:
      form: [{label: none, xz: null, wz: null}, {label: only_w, xz: null, wz: []}, {label: per_channel, xz: [], wz: [5]}]
      mode: [SAME_UPPER, SAME_LOWER]
    inputs: [[1, 3, 6, 7], [5, 3, 2, 3], $xz, $wz]
    attrs: {auto_pad: $mode, strides: [1, 2]}

  - name: convinteger-extremes
    op: ConvInteger
    matrix: {types: *extremes, c: [2, 131]}
    inputs:
      x: {shape: [1, c, 4, 5], dtype: $a, data: {choice: $av}}
      w: {shape: [3, c, 3, 3], dtype: $b, data: {choice: $bv}}

  - name: convintegerbias-accumulators
    description: int16×int8 sums pass 32 bits.
    op: ConvIntegerBias
    matrix: {window: *windows, types: [{dtype: int8, sums: int32}, {dtype: int16, sums: int64}]}
    inputs: {x: "[1, 9] + x", w: "[4, 9] + k", bias: {shape: [4], dtype: $sums}}
    attrs: {strides: $s, dilations: $d, pads: $p}

  - name: qlinearconv-windows
    description: Constant weights with a zero point of 0 take the symmetric kernels.
    op: QLinearConv
    pairwise: true
    matrix:
      window: *windows
      channels:
        - {label: c3to7, c: 3, m: 7, g: 1}
        - {label: c16to32, c: 16, m: 32, g: 1}
        - {label: grouped, c: 10, m: 6, g: 2}
        - {label: depthwise, c: 16, m: 16, g: 16}
      weights:
        - {label: u8u8_fed, a: uint8, b: uint8, per: [], zero: null, constant: false}
        - {label: u8s8_constant, a: uint8, b: int8, per: [], zero: null, constant: true}
        - {label: u8s8_symmetric, a: uint8, b: int8, per: [$m], zero: {constant: 0}, constant: true}
        - {label: s8s8_symmetric, a: int8, b: int8, per: [$m], zero: {constant: 0}, constant: true}
    inputs:
      x: {shape: "[2, c] + x", dtype: $a}
      x_scale: &scalar {shape: [], constant: $constant}
      x_zero_point: *scalar
      w: {shape: "[m, c // g] + k", dtype: $b, constant: $constant}
      w_scale: {shape: $per, constant: $constant}
      w_zero_point: {shape: $per, data: $zero, constant: $constant}
      y_scale: *scalar
      y_zero_point: *scalar
      B: {shape: [m], constant: $constant}
    attrs: {strides: $s, dilations: $d, pads: $p, group: $g}

  - name: qlinearconv-zero-points
    description: Each output channel may have its own zero point.
    op: QLinearConv
    dtype: [uint8, int8]
    matrix: {per: [[], [5]], mode: [SAME_UPPER, SAME_LOWER]}
    inputs: [[1, 3, 6, 7], [], [], [5, 3, 2, 3], $per, $per, [], []]
    attrs: {auto_pad: $mode, strides: [1, 2]}

  - name: qlinearconv-extremes
    description: Pairs of extreme products saturate a 16-bit sum.
    op: QLinearConv
    matrix: {c: [2, 16], g: [1, 2], constant: [false, true]}
    inputs:
      x: {shape: [1, c, 5, 5], data: {choice: [250, 255]}}
      x_scale: {values: 0.01}
      x_zero_point: {values: 0, constant: $constant}
      w: {shape: [16, c // g, 3, 3], dtype: int8, data: {choice: [-128, 120, 127, 127]}, constant: $constant}
      w_scale: {values: 0.01}
      w_zero_point: {values: 0, constant: $constant}
      y_scale: {values: 0.15 * $c / $g}
      y_zero_point: {values: 60}
    attrs: {group: $g}

  - name: qlinearconv-ties
    description: With scales that are powers of two, halves round to even before the zero point is added.
    op: QLinearConv
    dtype: [uint8, int8]
    matrix: {zero: [64, 65], g: [1, 4]}
    inputs:
      x: {shape: [1, 4, 5, 7], data: {integers: [0, 6]}}
      x_scale: {values: 0.5}
      x_zero_point: {values: 3}
      w: {shape: [4, 4 // g, 2, 2], data: {integers: [0, 6]}}
      w_scale: {values: 0.25}
      w_zero_point: {values: 3}
      y_scale: {values: 0.25}
      y_zero_point: {values: $zero}
    attrs: {group: $g}
