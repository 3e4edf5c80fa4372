# Elementwise arithmetic, with broadcasting.
suite: conformance

shape_sets:
  broadcasts:
    - {label: same, a: [[3, 5, 17]], b: [[3, 5, 17]]}
    - {label: scalars, a: [[]], b: [[]]}
    - {label: scalar-left, a: [[]], b: [[2, 33]]}
    - {label: scalar-right, a: [[2, 33]], b: [[]]}
    - {label: one-of-higher-rank, a: [[35]], b: [[1, 1, 1]]}
    - {label: row, a: [[7, 65]], b: [[65]]}
    - {label: column, a: [[7, 65]], b: [[7, 1]]}
    - {label: column-left, a: [[7, 1]], b: [[7, 65]]}
    - {label: outer, a: [[17, 1]], b: [[1, 31]]}
    - {label: channels, a: [[2, 19, 5, 7]], b: [[19, 1, 1]]}
    - {label: middle, a: [[3, 1, 16]], b: [[3, 5, 16]]}
    - {label: interleaved, a: [[2, 1, 3, 1, 5, 1]], b: [[1, 4, 1, 2, 1, 3]]}
    - {label: empty, a: [[2, 0, 3]], b: [[2, 0, 3]]}
    - {label: empty-by-one, a: [[1, 3]], b: [[0, 1]]}

tests:
  - name: arithmetic-broadcast
    op: $op
    shapes: broadcasts
    dtype: [float32, float16, int32]
    matrix: {op: [Add, Sub, Mul, Div, Pow, Max, Min]}
    where: dtype == 'float32' or op in (['Add', 'Max'] if dtype == 'float16' else ['Div'])
    inputs: [$a, $b]

  - name: arithmetic-sizes
    op: $op
    dtype: [float32, int8]
    pairwise: true
    matrix:
      op: [Add, Sub, Mul, Div, Max, Min]
      n: [3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 129, 257, 4099]
    inputs: [[n], [n]]

  - name: arithmetic-types
    op: $op
    dtype: [float64, bfloat16, int16, int64, uint8, uint16, uint32, uint64]
    pairwise: true
    matrix:
      op: [Add, Sub, Mul, Div, Max, Min]
      b: [[5, 67], [67], []]
    inputs: [[5, 67], $b]

  - name: arithmetic-constant
    description: a known operand may be folded, packed or turned into its reciprocal
    op: $op
    dtype: [float32, float16, int64]
    pairwise: true
    matrix:
      op: [Add, Sub, Mul, Div, Max, Min]
      b: [[], [67]]
      side: [{label: left, left: true, right: false}, {label: right, left: false, right: true}]
    inputs: [{shape: [5, 67], constant: $left}, {shape: $b, constant: $right}]

  - name: arithmetic-neutral-constant
    description: an optimiser may drop the node, but must still broadcast, and 0 - x and 1 / x are not x
    op: $op
    dtype: [float32, int32]
    matrix:
      op: [Add, Sub, Mul, Div]
      value: [0, 1]
      shape: [[], [1, 1, 1]]
    where: value == 1 or op in ["Add", "Sub"]
    inputs: [[3, 17], {shape: $shape, data: {constant: $value}, constant: true}]

  - name: arithmetic-special
    description: every pair of NaN, infinities, zeros, subnormals and extremes
    op: $op
    dtype: [float32, float64, float16, bfloat16]
    matrix: {op: [Add, Sub, Mul, Div, Pow, Max, Min, Sum, Mean]}
    inputs:
      - {shape: [26, 1], data: {special: true, special_share: 0.5}}
      - {shape: [27], data: {special: true, special_share: 0.5}}

  - name: arithmetic-magnitudes
    op: $op
    dtype: float32
    matrix: {op: [Add, Sub, Mul, Div, Max, Min]}
    inputs:
      - {shape: [1031], data: {log_uniform: [1e-30, 1e30], signed: true}}
      - {shape: [1031], data: {log_uniform: [1e-30, 1e30], signed: true}}

  - name: extreme-integers
    op: $op
    dtype: [int8, int16, int32, int64, uint8, uint16, uint32, uint64]
    matrix: {op: [Max, Min]}
    data: {special: true, special_share: 0.7}
    inputs: [[13, 1], [35]]

  - name: extreme-int64-close
    description: neighbours above 2^53, and values that differ only in their high word
    op: $op
    dtype: int64
    matrix:
      op: [Max, Min]
      values:
        - {label: neighbours, integers: [4611686018427387904, 4611686018427387911], signed: true}
        - {label: words, integers: [0, 8], scale: 2147483648, signed: true}
    data: $values
    inputs: [[67], [67]]

  - name: div-truncates
    op: Div
    dtype: [int8, int16, int32, int64]
    pairwise: true
    matrix: {divisor: [1, -1, 2, -2, 7, -64], constant: [false, true]}
    inputs:
      A: {shape: [131], data: {integers: [-127, 127]}}
      B: {shape: [], data: {constant: $divisor}, constant: $constant}

  - name: mod-broadcast
    op: Mod
    shapes: broadcasts
    matrix:
      mode: [{dtype: int32, fmod: 0}, {dtype: int32, fmod: 1}, {dtype: float32, fmod: 1}]
    inputs: [$a, $b]
    attrs: {fmod: $fmod}

  - name: mod-integers
    op: Mod
    dtype: [int8, int16, int32, int64, uint8, uint16, uint32, uint64]
    matrix: {fmod: [0, 1], b: [[131], []]}
    inputs: {A: {shape: [131], data: special}, B: $b}
    attrs: {fmod: $fmod}

  - name: mod-lowest-by-minus-one
    description: the remainder is 0, though the quotient overflows
    op: Mod
    dtype: [int8, int16, int32, int64]
    matrix: {fmod: [0, 1]}
    inputs: {A: {shape: [14, 1], data: {special: true, special_share: 0.5}}, B: {values: [-1, 1, 3, -3]}}
    attrs: {fmod: $fmod}

  - name: mod-floats
    op: Mod
    dtype: [float32, float64, float16, bfloat16]
    matrix:
      values: [{label: large-quotient, log_uniform: [1e-3, 6e4], signed: true}, {label: special, special: true}]
    inputs: [{shape: [53, 1], data: $values}, {shape: [53], data: $values}]
    attrs: {fmod: 1}

  - name: pow-mixed-types
    op: Pow
    dtype: [float32, float64, float16, bfloat16, int32, int64]
    pairwise: true
    matrix:
      exponent: [float32, float64, float16, int32, int64]
      b: [[131], [67, 1]]
    inputs: {X: [131], Y: {shape: $b, dtype: $exponent}}

  - name: pow-usual-exponents
    description: these have shortcuts, which must keep negative bases and special values right
    op: Pow
    dtype: [float32, float64, float16]
    matrix: {y: [0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.5], constant: [false, true]}
    inputs:
      X: {shape: [131], data: {log_uniform: [0.01, 300], signed: true, special: [0, 1, -1, .inf, .nan]}}
      Y: {shape: [], data: {constant: $y}, constant: $constant}

  - name: small-integer-tables
    description: every pair, since a detour through floats truncates only some of them to one less
    op: $op
    dtype: [int32, int64]
    matrix: {op: [Pow, Div, Mod]}
    inputs:
      - {shape: [15, 1], values: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]}
      - {values: "[0, 1, 2, 3, 4, 5, 6, 7] if $op == 'Pow' else [1, 2, 3, 4, 5, 6, 7, -3, -7]"}

  - name: pow-large-integers
    description: results that fill the type
    op: Pow
    shapes:
      - {dtype: int32, base: 46340, y: 2}
      - {dtype: int32, base: 1290, y: 3}
      - {dtype: int32, base: 3, y: 19}
      - {dtype: int64, base: 3037000499, y: 2}
      - {dtype: int64, base: 2097151, y: 3}
      - {dtype: int64, base: 511, y: 7}
      - {dtype: int64, base: 7, y: 22}
    matrix: {b: [[], [67]]}
    inputs:
      X: {shape: [67], data: {integers: [0, $base], signed: true}}
      Y: {shape: $b, data: {constant: $y}}

  - name: pow-large-exponents
    op: Pow
    dtype: [float32, float64]
    inputs:
      X: {shape: [259], data: {uniform: [0.9, 1.1], signed: true}}
      Y: {shape: [259], data: {integers: [-600, 600]}}

  - name: variadic-broadcast
    op: $op
    dtype: [float32, float16, float64]
    shapes:
      - {label: one, operands: [[[3, 17]]]}
      - {label: two, operands: [[[3, 17], [17]]]}
      - {label: three, operands: [[[259], [259], [259]]]}
      - {label: growing, operands: [[[], [17], [5, 1], [3, 1, 1]]]}
      - {label: shrinking, operands: [[[3, 5, 17], [5, 1], [17], []]]}
      - {label: largest-in-middle, operands: [[[1, 17], [3, 5, 17], [5, 1]]]}
      - {label: nine, operands: [[[33], [33], [33], [33], [33], [33], [33], [33], [33]]]}
      - {label: empty, operands: [[[1, 3], [0, 3], [3]]]}
    matrix: {op: [Sum, Mean, Max, Min]}
    where: dtype == 'float32' or op == ('Mean' if dtype == 'float16' else 'Max')
    inputs: $operands

  - name: variadic-one-sign
    description: shows a max or a min that starts from zero
    op: $op
    dtype: [float32, float16, int32]
    matrix: {side: [{op: Max, offset: -50}, {op: Min, offset: 50}]}
    data: {uniform: [-40, 40], offset: $offset}
    inputs: [[3, 1], [17], [3, 17]]

  - name: prelu-broadcast
    op: PRelu
    dtype: [float32, float16, float64, int32, int64]
    pairwise: true
    matrix:
      slope: [[], [1], [17], [5, 1], [3, 1, 1], [2, 3, 5, 17]]
      constant: [false, true]
    inputs: {X: [2, 3, 5, 17], slope: {shape: $slope, constant: $constant}}

  - name: prelu-special
    description: the slope must not touch a value that is not negative
    op: PRelu
    dtype: [float32, float16, float64]
    matrix: {slope: [[26, 27], [27], [26, 1]]}
    data: {special: true, special_share: 0.5}
    inputs: {X: [26, 27], slope: $slope}

  - name: clip-limits
    op: Clip
    dtype: [float32, float64, float16, bfloat16, int8, uint8, int16, int32, int64, uint32, uint64]
    shapes:
      - {label: both, low: [[]], high: [[]]}
      - {label: min, low: [[]], high: null}
      - {label: max, low: null, high: [[]]}
      - {label: neither, low: null, high: null}
    matrix: {values: [{label: usual, sparse: 0}, {label: special, special: true}]}
    inputs: [{shape: [3, 67], data: $values}, $low, $high]

  - name: clip-constant-limits
    description: when min is above max, every value becomes max
    op: Clip
    dtype: [float32, float16, int8, int64]
    matrix:
      limits: [{low: 0, high: 6}, {low: -3, high: -3}, {low: 4, high: 2}]
      shape: [[17], [4099], [2, 0]]
    inputs:
      input: {shape: $shape, data: {uniform: [-10, 10]}}
      min: {values: $low, constant: true}
      max: {values: $high, constant: true}

  - name: clip-attributes
    op: Clip
    opset: 10
    dtype: [float32, float16]
    matrix: {limits: [{min: -0.5, max: 0.25}, {min: 0.0}, {max: 0.5}]}
    inputs: [[131]]
    attrs: $limits

  - name: affine-factors
    op: Affine
    dtype: [float32, float64, float16]
    matrix: {alpha: [1.0, -2.6], beta: [0.0, 14.2], n: [1, 17, 259]}
    inputs: [[n]]
    attrs: {alpha: $alpha, beta: $beta}

  - name: arithmetic-old-opsets
    op: $op
    opset: $opset
    dtype: float32
    matrix: {op: [Add, Sub, Mul, Div, Pow, PRelu, Sum, Mean, Max, Min], opset: [8, 13]}
    inputs: [[5, 17], [17]]
