# As pairs-layers.yaml, for the operators that take any type and rank.
suite: conformance
defaults: {pairwise: true, dtype: [float32, float16, bfloat16, int8, int32, int64], layout: $layout}
tests:
  - name: pairs-unary
    op: $op
    dtype: [float32, float16, bfloat16]
    matrix:
      op: [Abs, Neg, Floor, Round, Sqrt, Exp, Log, Erf, Sin, Tanh, Sigmoid, Relu, LeakyRelu, Elu, Gelu, Swish, HardSwish, Softplus]
      x: [[], [1027], [33, 64], [2, 1, 3, 1, 2, 5]]
      layout: &views [null, transposed, sliced, misaligned]
    inputs: [$x]

  - name: pairs-binary
    op: $op
    matrix:
      op: [Add, Sub, Mul, Div, Max, Min, Less, Equal]
      operands:
        - {a: [5, 264], b: [5, 264]}
        - {a: [], b: [3, 67]}
        - {a: [1031], b: [1]}
        - {a: [9, 1], b: [1, 33]}
        - {a: [2, 16, 3, 4], b: [16, 1, 1]}
        - {a: [2, 1, 5, 8], b: [2, 3, 5, 8]}
        - {a: [2, 3, 1, 17], b: [1, 3, 4, 1]}
        - {a: [2, 1, 3, 1, 2], b: [2, 3, 1, 4, 2]}
        - {a: [2, 2, 1, 2, 3, 1, 2], b: [2, 3, 1, 3, 2, 1]}
      view: [{label: dense, layout: null}, {label: channels_last, layout: channels_last}, {label: first_transposed, layout: [transposed, null]}, {label: second_sliced, layout: [null, sliced]}, {label: misaligned, layout: misaligned}]
    inputs: [$a, $b]

  - name: pairs-reductions
    op: $op
    dtype: [float32, float16, bfloat16, int32]
    matrix:
      op: [ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceL2]
      over:
        - {x: [3, 1030], axes: [1]}
        - {x: [1030, 3], axes: [0]}
        - {x: [130, 64], axes: [0]}
        - {x: [64, 33], axes: [0, 1]}
        - {x: [3, 130, 5], axes: [1]}
        - {x: [2, 16, 7, 7], axes: [2, 3]}
        - {x: [4, 8, 3, 5], axes: [0, 2, 3]}
        - {x: [2, 3, 4, 8], axes: [1]}
        - {x: [3, 1, 4, 1], axes: [-1, 1]}
        - {x: [2, 3, 2, 3, 4], axes: [1, 3]}
        - {x: [2, 3, 2, 2, 3, 2], axes: [0, 2, 5]}
      keepdims: [0, 1]
      layout: &layouts [null, transposed, channels_last, sliced]
    where: op != 'ReduceL2' or dtype != 'int32'
    inputs: [$x, {values: $axes}]
    attrs: {keepdims: $keepdims}

  - name: pairs-along-an-axis
    description: Short and long axes that come first, between others and last.
    op: $op
    dtype: [float32, float16, bfloat16, int32]
    shapes:
      use:
        - {label: ArgMax, op: ArgMax, others: [], with: &along {axis: $axis}}
        - {label: ArgMin, op: ArgMin, others: [], with: *along}
        - {label: TopK, op: TopK, others: [{values: [($n + 2) // 3]}], with: *along}
        - {label: Sort, op: TopK, others: [{values: [$n]}], with: {axis: $axis, largest: 0}}
        - {label: CumSum, op: CumSum, others: [{values: $axis}], with: {}}
    matrix:
      n: [1, 5, 32, 257, 1100, 4100]
      place: &places
        - {label: last, before: [3], after: [], axis: -1}
        - {label: first, before: [], after: [4], axis: 0}
        - {label: middle, before: [2], after: [3], axis: 1}
        - {label: rank_5, before: [2, 1, 2], after: [2], axis: 3}
      layout: *layouts
    inputs: "[$before + [n] + after] + others"
    attrs: $with

  - name: pairs-softmax-axes
    op: $op
    dtype: [float32, float16, bfloat16]
    matrix: {op: [Softmax, LogSoftmax], n: [1, 5, 32, 257, 1100], place: *places, layout: *layouts}
    inputs: ["before + [n] + after"]
    attrs: {axis: $axis}

  - name: pairs-movement
    description: Kernels that only move values are picked by the element's width, the rank and what is left contiguous.
    op: $op
    dtype: [float32, float16, bfloat16, uint8, bool, int64]
    shapes:
      use:
        - {label: Gather, op: Gather, others: [{shape: [2, 3], dtype: $index}], with: *along}
        - {label: GatherElements, op: GatherElements, others: [{shape: "before + [9] + after", dtype: $index}], with: *along}
        - {label: ScatterElements, op: ScatterElements, others: [{shape: &half "before + [n // 2] + after", dtype: $index}, *half], with: *along}
        - {label: Concat, op: Concat, others: ["before + [3] + after", *half], with: *along}
        - {label: Split, op: Split, others: [{values: [1, $n - 2, 1]}], with: *along}
        - {label: Slice, op: Slice, others: [{values: [1]}, {values: [$n]}, {values: [$axis]}, {values: [1 + $n % 2]}], with: {}}
        - {label: Pad, op: Pad, others: [{values: [2, 1]}, null, {values: [$axis]}], with: {mode: "'reflect' if $n % 2 else 'constant'"}}
    matrix:
      n: [3, 16, 67, 520]
      place:
        - {label: last, before: [3], after: [], axis: -1, index: int64}
        - {label: first, before: [], after: [32], axis: 0, index: int32}
        - {label: middle, before: [2], after: [3, 2], axis: 1, index: int64}
        - {label: rank_6, before: [2, 1, 2, 2], after: [3], axis: 4, index: int32}
      layout: *layouts
    inputs: "[$before + [n] + after] + others"
    attrs: $with

  - name: pairs-cast
    op: Cast
    dtype: [float32, float16, bfloat16, int32, uint8]
    matrix:
      to: [float32, float16, bfloat16, int64, int8, bool]
      x: [[1027], [33, 64], [2, 16, 3, 5]]
      layout: [transposed, channels_last, sliced, misaligned, broadcast]
    inputs: [{shape: $x, data: {integers: [0, 100]}}]
    attrs: {to: $to}

  - name: pairs-where
    op: Where
    matrix:
      condition: [[], [33], [2, 1, 5, 1], [2, 3, 5, 33]]
      x: &operands [[], [3, 1, 33], [2, 3, 5, 33]]
      y: *operands
      layout: *layouts
    inputs: [$condition, $x, $y]

  - name: pairs-quantize
    op: QuantizeLinear
    dtype: &floats [float32, float16, bfloat16]
    matrix:
      levels: &levels [int8, uint8, int4, float8_e4m3fn]
      <<: &blocks
        m: [1, 5, 64]
        n: [7, 32, 130, 1024]
        scales:
          - {label: per_tensor, s: [], axis: 1, block: 0}
          - {label: per_row, s: [m], axis: 0, block: 0}
          - {label: per_column, s: [n], axis: 1, block: 0}
          - {label: row_blocks, s: [m, (n + 3) // 4], axis: 1, block: 4}
        layout: *views
    where: m * n < 10000
    inputs: [[m, n], $s, {shape: $s, dtype: $levels}]
    attrs: {axis: $axis, block_size: $block}

  - name: pairs-dequantize
    op: DequantizeLinear
    dtype: *levels
    matrix: {to: *floats, <<: *blocks}
    where: m * n < 10000
    inputs: [[m, n], {shape: $s, dtype: $to}, $s]
    attrs: {axis: $axis, block_size: $block}
