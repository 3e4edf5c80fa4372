# Comparisons, logic, operations on bits, and choosing by a mask.
suite: conformance

shape_sets:
  broadcasts:
    - {label: same, a: [[3, 5, 17]], b: [[3, 5, 17]]}
    - {label: long, a: [[4099]], b: [[4099]]}
    - {label: row, a: [[7, 65]], b: [[65]]}
    - {label: column, a: [[31, 1]], b: [[31, 33]]}
    - {label: outer, a: [[17, 1]], b: [[1, 31]]}
    - {label: interleaved, a: [[2, 1, 3, 1, 5]], b: [[4, 1, 7, 1]]}
    - {label: empty, a: [[1, 3]], b: [[0, 1]]}

tests:
  - name: compare-broadcast
    op: $op
    shapes: broadcasts
    dtype: [float32, int64]
    matrix: {op: &comparisons [Equal, Less, LessOrEqual, Greater, GreaterOrEqual]}
    inputs: [$a, $b]

  - name: compare-with-scalar
    op: $op
    dtype: [float32, float16, int32]
    matrix:
      op: *comparisons
      side:
        - {label: left, a: {values: 1}, b: &around-one {shape: [67], data: {integers: [-1, 3]}}}
        - {label: right, a: *around-one, b: {values: 1}}
        - {label: constant, a: *around-one, b: {values: 1, constant: true}}
    inputs: [$a, $b]

  - name: compare-types
    description: neighbouring values, then every pair of special ones; NaN is neither less, equal nor greater
    op: $op
    dtype: [float32, float64, float16, bfloat16, int8, int16, int32, int64, uint8, uint16, uint32, uint64]
    pairwise: true
    matrix:
      op: *comparisons
      values: [{label: close, sparse: 0}, {label: special, special: true, special_share: 0.5}]
    data: $values
    inputs: [[26, 1], [35]]

  - name: logic-broadcast
    op: $op
    shapes: broadcasts
    dtype: bool
    matrix: {op: [And, Or, Xor, Equal]}
    inputs: [$a, $b]

  - name: logic-with-scalar
    op: $op
    dtype: bool
    matrix: {op: [And, Or, Xor], value: [false, true], n: [33, 259]}
    where: op != "And" or value
    inputs: [[n], {values: $value}]

  - name: not-sizes
    op: Not
    dtype: bool
    matrix: {shape: [[15], [16], [17], [63], [65], [3, 1, 43], [4099], [0]]}
    inputs: [$shape]

  - name: bitwise-broadcast
    op: $op
    shapes: broadcasts
    dtype: [uint8, int32]
    matrix: {op: [BitwiseAnd, BitwiseOr, BitwiseXor]}
    inputs: [$a, $b]

  - name: bitwise-types
    op: $op
    dtype: &integers [int8, int16, int32, int64, uint8, uint16, uint32, uint64]
    matrix: {op: [BitwiseAnd, BitwiseOr, BitwiseXor], b: [[131], []]}
    inputs: [{shape: [131], data: special}, $b]

  - name: bitwisenot-types
    op: BitwiseNot
    dtype: *integers
    matrix: {shape: [[7], [3, 43], [0]]}
    inputs: [{shape: $shape, data: special}]

  - name: bitshift-broadcast
    op: BitShift
    shapes: broadcasts
    dtype: [uint8, uint16, uint32, uint64]
    matrix: {direction: [LEFT, RIGHT]}
    inputs: [$a, $b]
    attrs: {direction: $direction}

  - name: isnan-types
    op: IsNaN
    dtype: &floats [float32, float64, float16, bfloat16, float8_e4m3fn, float8_e5m2]
    matrix: {shape: [[13], [33], [7, 37], [0]]}
    inputs: [{shape: $shape, data: {special: true, special_share: 1}}]

  - name: isinf-signs
    op: IsInf
    dtype: *floats
    matrix: {negative: [0, 1], positive: [0, 1], n: [13, 259]}
    where: n == 259 or (negative + positive > 0 and dtype != "float8_e4m3fn")
    inputs: [{shape: [n], data: {special: true, special_share: 1}}]
    attrs: {detect_negative: $negative, detect_positive: $positive}

  - name: where-broadcast
    op: Where
    dtype: [float32, float16, int64]
    pairwise: true
    matrix:
      condition: [[], [17], [5, 1], [3, 5, 17]]
      x: [[], [5, 17], [3, 1, 1]]
      y: [[], [3, 5, 17]]
    inputs: [$condition, $x, $y]

  - name: where-special
    description: the value that is not chosen, even NaN, must leave no trace
    op: Where
    dtype: [float32, float64, float16, bfloat16, int8, uint8, int16, int32, int64, uint32, uint64, bool]
    matrix: {constant: [false, true], shape: [[259], [0, 3]]}
    data: {special: true, special_share: 0.5}
    inputs: [{shape: $shape, constant: $constant}, $shape, $shape]

  - name: dropout-inference
    op: Dropout
    dtype: [float32, float64, float16]
    shapes:
      - {label: bare, ratio: null, training: null}
      - {label: ratio, ratio: [[]], training: null}
      - {label: not-training, ratio: [[]], training: [[]]}
    matrix: {asked: [[output], [output, mask]], shape: [[3, 43], [0]]}
    inputs: [{shape: $shape, data: special}, $ratio, $training]
    outputs: $asked

  - name: dropout-training-with-ratio-zero
    op: Dropout
    dtype: float32
    inputs: [[3, 43], {values: 0}, {values: true}]
    outputs: [output, mask]

  - name: dropout-old-opsets
    op: Dropout
    opset: $opset
    dtype: float32
    matrix: {opset: [7, 10]}
    inputs: [[3, 43]]
    attrs: {ratio: 0.3}
