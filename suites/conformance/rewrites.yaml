# What a compiler simplifies, merges or works out beforehand. Most of these only look as if they could be.
suite: conformance
defaults: {matrix: {layout: [null, strided]}, layout: $layout}
tests:
  - name: shared-operand
    description: Algebra shortens (x ∘ c) ∘ x, and the order of the operands decides to what.
    pairwise: true
    dtype: [float32, int32]
    shapes: [{ops: [[Add, Sub], [Sub, Add], [Sub, Sub], [Mul, Div], [Div, Mul], [Mul, Add], [Max, Min]], outer: [[_, X], [X, _]]}]
    matrix: {inner: [[X, C], [C, X]], constant: [false, true]}
    where: dtype == 'float32' or 'Div' not in ops
    inputs: {X: {shape: [3, 11], data: &factors {uniform: [1, 40], signed: true}}, C: {shape: [11], data: *factors, constant: $constant}}
    steps: [{op: "$ops[0]", inputs: $inner}, {op: "$ops[1]", inputs: $outer}]

  - name: two-constants
    description: The constants of two steps may be combined into one.
    matrix:
      ops: [[Add, Sub], [Sub, Sub], [Add, Mul], [Mul, Div], [Div, Div], [Max, Min]]
      outer: [[_, D], [D, _]]
    inputs: {X: {shape: [3, 11], data: *factors}, C: &known {shape: [11], data: *factors, constant: true}, D: *known}
    steps: [{op: "$ops[0]", inputs: [X, C]}, {op: "$ops[1]", inputs: $outer}]

  - name: inverse-functions
    description: Each pair cancels only for some values.
    dtype: float32
    matrix: {ops: [[Log, Exp], [Exp, Log], [Sin, Asin], [Atanh, Tanh], [Cosh, Acosh]]}
    inputs: {X: {shape: [3, 11], data: &either_sign {uniform: [0.1, 3], signed: true}}}
    steps: [{op: "$ops[0]"}, {op: "$ops[1]"}]

  - name: function-of-power
    description: The exponent may move out only if the base is positive.
    dtype: float32
    matrix: {last: [Log, Sqrt], power: [2, 3, 0.5]}
    inputs: {X: {shape: [3, 11], data: *either_sign}, P: {values: $power, constant: true}}
    steps: [{op: Pow, inputs: [X, P]}, {op: $last}]

  - name: twins
    description: Two steps read the same tensor and differ in one attribute, so neither may stand for the other.
    matrix:
      use:
        - {label: Softmax, op: Softmax, one: {axis: 1}, two: {axis: 2}}
        - {label: LeakyRelu, op: LeakyRelu, one: {alpha: 0.1}, two: {alpha: 0.3}}
        - {label: Gelu, op: Gelu, one: {}, two: {approximate: tanh}}
        - {label: ArgMax, op: ArgMax, one: {}, two: {select_last_index: 1}}
        - {label: Transpose, op: Transpose, one: {perm: [0, 2, 1, 3]}, two: {perm: [0, 1, 3, 2]}}
        - {label: AveragePool, op: AveragePool, one: {kernel_shape: [2, 2], pads: [1, 1, 0, 0]}, two: {kernel_shape: [2, 2], pads: [1, 1, 0, 0], count_include_pad: 1}}
        - {label: DepthToSpace, op: DepthToSpace, one: {blocksize: 2}, two: {blocksize: 2, mode: CRD}}
    inputs: {X: {shape: [3, 8, 4, 4], data: {integers: [-3, 3]}}}
    steps: [{op: $op, attrs: $one, output: first}, {op: $op, inputs: [X], attrs: $two}]
    outputs: [first]

  - name: twin-scans
    description: The difference may also lie in a constant.
    matrix: {second: [{label: reverse, axis: 1, with: {reverse: 1}}, {label: exclusive, axis: 1, with: {exclusive: 1}}, {label: axis, axis: 0, with: {}}]}
    inputs: {X: [5, 9], one: {values: 1, constant: true}, two: {values: $axis, constant: true}}
    steps: [{op: CumSum, inputs: [X, one], output: first}, {op: CumSum, inputs: [X, two], attrs: $with}]
    outputs: [first]

  - name: split-then-join
    description: Only the same parts, in their order and along their axis, give the tensor back.
    dtype: [float32, float16]
    opset: 17
    matrix: {parts: [[a, b], [b, a], [a, a]], axis: [1, 2]}
    inputs: {X: [2, 8, 4]}
    steps:
      - {op: Split, attrs: {axis: 1}, output: [a, b]}
      - {op: Concat, inputs: $parts, attrs: {axis: $axis}}

  - name: join-then-slice
    description: The slice is one of the parts, lies within one, or has some of each.
    dtype: [float32, float16]
    matrix: {cut: [{start: 3, end: 8, step: 1}, {start: 4, end: 8, step: 2}, {start: 2, end: 5, step: 1}, {start: 2, end: -9, step: -1}]}
    inputs:
      A: [2, 3]
      B: [2, 5]
      start: {values: [$start], constant: true}
      end: {values: [$end], constant: true}
      axes: {values: [1], constant: true}
      step: {values: [$step], constant: true}
    steps: [{op: Concat, inputs: [A, B], attrs: {axis: 1}}, {op: Slice, inputs: [_, start, end, axes, step]}]

  - name: scan-then-reduce
    description: One generated kernel holds a broadcast, a scan and a reduction, along the same axis or another.
    dtype: [float32, float16]
    matrix: {along: [1, 2], last: &reductions [ReduceSum, ReduceMax], over: [0, 1, 2]}
    inputs: {A: [4, 8, 1], B: [4, 1, 16], along: {values: $along, constant: true}, over: &over {values: [$over], constant: true}}
    steps: [{op: Mul, inputs: [A, B]}, {op: CumSum, inputs: [_, along]}, {op: $last, inputs: [_, over]}]

  - name: softmax-then-reduce
    description: Likewise two reductions.
    dtype: [float32, float16]
    matrix: {last: *reductions, over: [0, 1, 2]}
    inputs: {A: [4, 8, 1], B: [4, 1, 16], over: *over}
    steps: [{op: Mul, inputs: [A, B]}, {op: Softmax, attrs: {axis: 1}}, {op: $last, inputs: [_, over]}]

  - name: constant-operands
    description: With every input known, the optimiser's own code gives the result, and it has a branch for each type.
    op: $op
    shapes:
      - {count: 1, op: [Abs, Sign, ReduceMax, Transpose]}
      - {count: 2, op: [Add, Sub, Mul, Div, Max, Min, Less, Equal]}
    dtype: [float32, float16, int8, uint8, int16, int32, int64]
    matrix: {layout: [null], both: [{label: known, a: {shape: [3, 5], constant: true}, b: {shape: [5], constant: true}}]}
    inputs: "[$a] if $count == 1 else [$a, $b]"
