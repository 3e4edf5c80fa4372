# Elementwise operators and casts.
suite: smoke

tests:
  - name: function
    op: $op
    shapes:
      - op: [Abs, Neg, Sign, Ceil, Floor, Round, Reciprocal, Sqrt, Exp, Log, Erf, IsNaN, IsInf]
      - op: [Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh]
      - op: [Relu, LeakyRelu, ThresholdedRelu, HardSigmoid, HardSwish, Shrink, Dropout, Not, BitwiseNot]
      - op: [Sigmoid, Softplus, Softsign, Elu, Selu, Celu, Gelu, Mish, Swish]
    inputs: [[3, 11]]

  - name: binary
    op: $op
    shapes:
      - op: [Add, Sub, Mul, Div, Pow, PRelu, Sum, Mean, Max, Min]
      - op: [Equal, Less, LessOrEqual, Greater, GreaterOrEqual, And, Or, Xor, BitwiseAnd, BitwiseOr, BitwiseXor]
    inputs: [[3, 11], [11]]

  - {name: mod, op: Mod, dtype: int32, inputs: [[3, 11], [11]]}
  - {name: bitshift, op: BitShift, inputs: [[3, 11], [11]], attrs: {direction: LEFT}}
  - {name: affine, op: Affine, inputs: [[3, 11]], attrs: {alpha: 2.5, beta: -1.0}}
  - {name: clip, op: Clip, inputs: [[3, 11], [], []]}
  - {name: where, op: Where, inputs: [[3, 11], [11], []]}
  - {name: cast, op: Cast, inputs: [[3, 11]], attrs: {to: float16}}
  - {name: castlike, op: CastLike, inputs: [[3, 11], {shape: [1], dtype: int32}]}
