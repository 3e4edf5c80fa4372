suite: conformance
description: TOSA's integer operators that ONNX lacks.
tests:
  - name: rescale-types
    op: Rescale
    dtype: [int8, uint8, int16, int32]
    matrix:
      out: [int8, uint8, int16, int32]
      scale:
        - {label: 16bit, width: int16, rounding: SINGLE_ROUND}
        - {label: 32bit, width: int32, rounding: SINGLE_ROUND}
        - {label: double, width: int32, rounding: DOUBLE_ROUND}
    inputs:
      x: [3, 17]
      multiplier: {shape: [17], dtype: $width, constant: true}
      shift: {shape: [17], constant: true}
      x_zero_point: {shape: [], constant: true}
      y_zero_point: {shape: [], dtype: $out, constant: true}
    attrs: {rounding_mode: $rounding}

  - name: rescale-48-bits
    op: Rescale
    dtype: int64
    matrix: {n: [1, 65]}
    inputs: [[n], {shape: [], dtype: int16}, [], [], {shape: [], dtype: int16}]

  - name: rescale-ties
    description: Every other value is a tie, or with two roundings becomes one.
    op: Rescale
    matrix: {shift: [31, 32, 33], rounding: [SINGLE_ROUND, DOUBLE_ROUND]}
    inputs:
      x: {shape: [257], data: {integers: [-40, 40]}}
      multiplier: {values: 1073741824}
      shift: {values: $shift}
      x_zero_point: {values: 0}
      y_zero_point: {values: 0}
    attrs: {rounding_mode: $rounding}

  - name: table-lookup
    op: Table
    matrix:
      type: [{dtype: int8, entries: 256, label: direct}, {dtype: int16, entries: 513, label: interpolated}]
      n: [1, 17, 1025]
    inputs:
      x: {shape: [n], data: special}
      table: {shape: [entries], constant: true}

  - name: mulshift-shifts
    op: MulShift
    matrix: {shift: [1, 15, 31, 32, 33, 60], other: [[3, 17], [3, 1]]}
    inputs: [[3, 17], $other]
    attrs: {shift: $shift}

  - name: averagepoolinteger-windows
    op: AveragePoolInteger
    dtype: [int8, int16]
    matrix:
      kernel: [[2, 2], [3, 2], [7, 7]]
      step: [{strides: [1, 1], pads: [0, 0, 0, 0]}, {strides: [2, 1], pads: [1, 0, 1, 1]}]
    inputs: [[2, 3, 9, 17], [], []]
    attrs: {kernel_shape: $kernel, strides: $strides, pads: $pads}

  - name: convtransposeintegerbias-windows
    op: ConvTransposeIntegerBias
    matrix:
      type: [{dtype: int8, sums: int32}, {dtype: int16, sums: int64}]
      strides: [[1, 1], [2, 3]]
      pads: [[0, 0, 0, 0], [2, 1, 0, 1]]
    inputs:
      x: [2, 5, 7, 9]
      w: {shape: [5, 3, 3, 2], constant: true}
      bias: {shape: [3], dtype: $sums, constant: true}
      x_zero_point: {shape: [], data: {integers: [-100, 100]}}
      w_zero_point: []
    attrs: {strides: $strides, pads: $pads}
