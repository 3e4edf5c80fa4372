# Elementwise functions of one tensor.
suite: conformance

shape_sets:
  functions:
    - op: [Abs, Neg, Sign, Ceil, Floor, Round, Reciprocal, Sqrt, Exp, Log, Erf]
    - op: [Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh]
    - op: [Relu, LeakyRelu, ThresholdedRelu, HardSigmoid, HardSwish, Shrink]
    - op: [Sigmoid, Softplus, Softsign, Elu, Selu, Celu, Gelu, Mish, Swish]

tests:
  - name: function-sizes
    description: lengths around vector widths, and one long enough to be split between threads
    op: $op
    shapes: functions
    dtype: float32
    matrix: {n: [15, 16, 33, 127, 4099]}
    inputs: [[n]]

  - name: function-tiny
    op: $op
    shapes: functions
    dtype: float32
    matrix: {shape: [[], [3, 1], [2, 0, 3]]}
    where: op not in ["Asin", "Acos", "Atanh"] or 0 in shape
    inputs: [{shape: $shape, data: {uniform: [1.1, 2.9]}}]

  - name: function-types
    op: $op
    shapes: functions
    dtype: [float64, float16, bfloat16]
    inputs: [[3, 5, 67]]

  - name: function-ranges
    description: each range has its own approximation, and the far ones overflow a naive formula
    op: $op
    shapes: functions
    dtype: [float32, float16]
    matrix:
      values:
        - {label: near-zero, log_uniform: [1e-7, 1e-2], signed: true}
        - {label: near-one, uniform: [0.9, 1.1], signed: true}
        - {label: tails, uniform: [4, 20], signed: true}
        - {label: exp-limits, uniform: [80, 110], signed: true}
        - {label: large, log_uniform: [100, 60000], signed: true}
    where: not (label == "near-zero" and op in ["Round", "ThresholdedRelu", "Shrink"])
    inputs: [{shape: [1031], data: $values}]

  - name: function-whole-range
    op: $op
    shapes: functions
    matrix:
      values:
        - {label: any-magnitude, dtype: float32, limits: [1e-44, 3e38]}
        - {label: any-magnitude, dtype: float64, limits: [1e-300, 1e300]}
    inputs: [{shape: [1031], data: {log_uniform: $limits, signed: true}}]

  - name: function-special
    description: NaN, infinities, zeros, subnormals and extremes, in the vector body and in the tail
    op: $op
    shapes: functions
    dtype: [float32, float64, float16, bfloat16]
    inputs: [{shape: [67], data: {special: true, special_share: 0.7}}]

  - name: function-integers
    op: $op
    dtype: [int8, int16, int32, int64, uint8, uint16, uint32, uint64]
    pairwise: true
    matrix:
      op: [Abs, Neg, Sign, Relu]
      n: [17, 259]
    where: op in ["Abs", "Sign"] or dtype in ["int8", "int16", "int32", "int64"]
    inputs: [{shape: [n], data: special}]

  - name: function-int64-words
    description: values whose low 32 bits are zero, or look to have the other sign
    op: $op
    dtype: int64
    matrix: {op: [Abs, Neg, Sign, Relu]}
    inputs: [{shape: [67], data: {integers: [0, 8], scale: 2147483648, signed: true}}]

  - name: round-halves
    description: ties, and whole numbers too large to survive adding a half
    op: $op
    matrix:
      op: [Round, Floor, Ceil]
      values:
        - {label: small, dtype: [float32, float64, float16], offset: 0}
        - {label: last-fractions, dtype: float16, offset: 1024}
        - {label: last-fractions, dtype: float32, offset: 8388608}
        - {label: last-fractions, dtype: float64, offset: 4503599627370496}
    inputs: [{shape: [131], data: {integers: [-20, 20], scale: 0.5, offset: $offset}}]

  - name: round-below-half
    op: Round
    dtype: [float32, float64]
    inputs: [{shape: [35], data: {choice: [0.49999997, 0.49999999999999994, 0.50000006, 1.4999999], signed: true}}]

  - name: activation-alpha
    op: $op
    dtype: [float32, float16, float64]
    pairwise: true
    matrix:
      op: [LeakyRelu, ThresholdedRelu, Elu, Celu, Swish]
      alpha: [0.0, 0.3, 1.702, -2.0]
    where: op != "Celu" or alpha != 0
    inputs: [[3, 131]]
    attrs: {alpha: $alpha}

  - name: selu-factors
    op: Selu
    dtype: [float32, float16]
    matrix: {alpha: [0.5, 2.0, -1.0], gamma: [0.25, 3.0, -1.5]}
    inputs: [[259]]
    attrs: {alpha: $alpha, gamma: $gamma}

  - name: hardsigmoid-line
    op: HardSigmoid
    dtype: [float32, float16]
    matrix: {alpha: [0.0, 0.16666667, 2.5, -0.5], beta: [0.1, 0.6]}
    inputs: [[259]]
    attrs: {alpha: $alpha, beta: $beta}

  - name: gelu-modes
    op: Gelu
    dtype: [float32, float64, float16, bfloat16]
    pairwise: true
    matrix:
      approximate: [none, tanh]
      values: [{label: usual, uniform: [-4, 4]}, {label: large, normal: [0, 100]}, {label: special, special: true}]
    inputs: [{shape: [7, 73], data: $values}]
    attrs: {approximate: $approximate}

  - name: thresholdedrelu-at-threshold
    op: ThresholdedRelu
    dtype: [float32, float16]
    matrix: {alpha: [1.0, -2.0]}
    inputs: [{shape: [131], data: {integers: [-3, 3]}}]
    attrs: {alpha: $alpha}

  - name: shrink-at-threshold
    op: Shrink
    dtype: [float32, float64, float16, int8, int16, int32, int64]
    pairwise: true
    matrix: {lambd: [0.0, 1.5, 3.0], bias: [0.0, 1.0]}
    inputs: [{shape: [131], data: {integers: [0, 6], signed: true}}]
    attrs: {lambd: $lambd, bias: $bias}

  - name: shrink-wide-integers
    op: Shrink
    dtype: [uint8, uint16, int32, int64, uint64]
    inputs: [[67]]
    attrs: {bias: 1.0}

  - name: function-old-opsets
    op: $op
    dtype: float32
    shapes:
      - {op: [Abs, Neg, Ceil, Floor, Reciprocal, Sqrt, Exp, Log, Tanh, Sigmoid, Relu, LeakyRelu], opset: 7}
      - {op: [Elu, Selu, HardSigmoid, Softplus, Softsign, Sin, Cos, Tan, Asin, Acos, Atan], opset: 7}
      - {op: [Sign, Erf, Sinh, Cosh, Asinh, Acosh, Atanh], opset: 9}
      - {op: [Round, ThresholdedRelu], opset: 11}
      - {op: [HardSwish, Mish], opset: 18}
    opset: $opset
    inputs: [[5, 13]]
