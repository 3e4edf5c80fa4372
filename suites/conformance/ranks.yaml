# Axes of length 1, which kernels merge or drop although their strides may be anything, and more axes than they foresee.
suite: conformance
defaults: {pairwise: true, dtype: [float32, float16, bfloat16], layout: $layout}
shape_sets:
  # An image that is one sample, one channel, one row, one column or one pixel.
  thin: [{x: [[1, 4, 5, 6], [2, 1, 5, 6], [2, 4, 1, 6], [2, 4, 5, 1], [2, 4, 1, 1]]}]
tests:
  - name: thin-images
    op: $op
    shapes: thin
    dtype: float32
    matrix:
      use: &images
        - {label: Conv, op: Conv, others: [[8, "x[1]", 3, 3]], with: {pads: [1, 1, 1, 1]}}
        - {label: Conv-pointwise, op: Conv, others: [[8, "x[1]", 1, 1]], with: {}}
        - {label: Conv-depthwise, op: Conv, others: [["x[1]", 1, 3, 3]], with: {pads: [1, 1, 1, 1], group: "$x[1]"}}
        - {label: ConvTranspose, op: ConvTranspose, others: [["x[1]", 3, 2, 2]], with: {strides: [2, 2]}}
        - {label: MaxPool, op: MaxPool, others: [], with: &window {kernel_shape: [3, 3], pads: [1, 1, 1, 1]}}
        - {label: AveragePool, op: AveragePool, others: [], with: *window}
        - {label: BatchNorm, op: BatchNormalization, others: [&channels ["x[1]"], *channels, *channels, *channels], with: {}}
        - {label: GroupNorm, op: GroupNormalization, others: [*channels, *channels], with: {num_groups: 1}}
        - {label: Resize, op: Resize, others: [null, {values: [1, 1, 2, 2]}], with: {mode: linear}}
        - {label: Pad, op: Pad, others: [{values: [0, 0, 1, 2, 0, 0, 2, 1]}], with: {mode: edge}}
        - {label: Concat, op: Concat, others: [$x], with: {axis: 1}}
        - {label: ReduceSum, op: ReduceSum, others: [{values: [0, 2]}], with: {}}
        - {label: MatMul, op: MatMul, others: [["x[0]", "x[1]", "x[3]", 3]], with: {}}
      layout: [channels_last, sliced]
    inputs: "[$x] + others"
    attrs: $with

  - name: thin-images-16-bits
    op: $op
    dtype: [float16, bfloat16]
    matrix:
      use: *images
      x: [[2, 1, 5, 6], [2, 8, 1, 6], [2, 8, 5, 1]]
      layout: [channels_last, pitched, transposed]
    inputs: "[$x] + others"
    attrs: $with

  - name: thin-products
    description: A row or a column cut from a matrix is a vector with a stride.
    op: MatMul
    shapes: [{m: 1, k: 19, n: 9}, {m: 9, k: 19, n: 1}, {m: 9, k: 1, n: 19}, {m: 1, k: 19, n: 1}]
    matrix:
      view: [{label: a, layout: [$cut, null]}, {label: b, layout: [null, $cut]}]
      cut: [transposed, pitched, strided, broadcast]
    inputs: [[m, k], [k, n]]

  - name: thin-matrices
    description: Both strides of a single column are 1, and a single element is also a scalar.
    op: $op
    dtype: [float32, float16]
    shapes: [{m: 1, n: 7}, {m: 7, n: 1}, {m: 1, n: 1}]
    matrix:
      use:
        - {label: Trilu, op: Trilu, others: [], with: {}}
        - {label: Trilu-lower, op: Trilu, others: [{values: -1}], with: {upper: 0}}
        - {label: Transpose, op: Transpose, others: [], with: {}}
        - {label: Gemm, op: Gemm, others: [[1, n]], with: {transB: 1}}
        - {label: Gemm-bias, op: Gemm, others: [[m, 1], [1]], with: {transA: 1}}
        - {label: CumSum, op: CumSum, others: [{values: 0}], with: {}}
        - {label: ArgMax, op: ArgMax, others: [], with: {}}
        - {label: Tile, op: Tile, others: [{values: [2, 3]}], with: {}}
      layout: [null, pitched]
    inputs: "[[$m, n]] + others"
    attrs: $with

  - name: many-axes-reduced
    description: Neighbours that are all reduced, or all kept, merge. Here each axis in turn is the odd one.
    op: $op
    dtype: float32
    shapes: [{alone: [reduced, kept]}]
    matrix: {op: [ReduceSum, ReduceMax], axis: {range: [0, 5]}, layout: [null, channels_last]}
    inputs: [[2, 3, 2, 4, 2, 3], {values: "[$axis] if alone == 'reduced' else [(axis + 1) % 6, (axis + 2) % 6, (axis + 3) % 6, (axis + 4) % 6, (axis + 5) % 6]"}]

  - name: many-axes
    op: $op
    dtype: [float32, float16, int32]
    matrix:
      use:
        - {label: Transpose, op: Transpose, others: [], with: {}}
        - {label: Add, op: Add, others: [$b], with: {}}
        - {label: Max, op: Max, others: [$b], with: {}}
        - {label: ReduceSum, op: ReduceSum, others: [{values: [0, 2, -1]}], with: {}}
        - {label: ReduceMax, op: ReduceMax, others: [{values: [1, -2]}], with: {}}
        - {label: ArgMax, op: ArgMax, others: [], with: {axis: 1}}
        - {label: CumSum, op: CumSum, others: [{values: 1}], with: {}}
        - {label: Tile, op: Tile, others: [{values: $b}], with: {}}
        - {label: Expand, op: Expand, others: [{values: "[2] + $x"}], with: {}}
        - {label: Pad, op: Pad, others: [{values: $b + b}], with: {}}
        - {label: Slice, op: Slice, others: [{values: [1, 1]}, {values: [9, 9]}, {values: [1, -1]}], with: {}}
        - {label: Concat, op: Concat, others: [$x], with: {axis: 1}}
        - {label: Gather, op: Gather, others: [[2, 2]], with: {axis: 1}}
        - {label: GatherElements, op: GatherElements, others: [$b], with: {axis: 1}}
        - {label: ScatterElements, op: ScatterElements, others: [$b, $b], with: {axis: 1}}
      axes:
        - {label: rank5, x: [2, 3, 2, 2, 3], b: [2, 1, 2, 1, 3]}
        - {label: rank7, x: [2, 3, 2, 2, 1, 2, 3], b: [1, 1, 2, 1, 1, 2, 1]}
        - {label: rank9, x: [2, 2, 2, 1, 2, 1, 2, 2, 2], b: [2, 1, 1, 1, 1, 1, 1, 1, 1]}
      layout: [null, channels_last]
    inputs: "[$x] + others"
    attrs: $with

  - name: views-of-other-types
    description: Kernels for views are compiled for each width of element.
    op: $op
    dtype: [float64, int64, int16, uint8]
    matrix:
      use:
        - {label: Abs, op: Abs, others: []}
        - {label: Clip, op: Clip, others: [[], []]}
        - {label: Mul, op: Mul, others: [&x [2, 3, 5, 8]]}
        - {label: Div, op: Div, others: [*x]}
        - {label: Greater, op: Greater, others: [*x]}
        - {label: ReduceMin, op: ReduceMin, others: [{values: [2]}]}
        - {label: Transpose, op: Transpose, others: []}
        - {label: Tile, op: Tile, others: [{values: [1, 2, 1, 2]}]}
      layout: [transposed, sliced, misaligned]
    inputs: "[[2, 3, 5, 8]] + $others"

  - name: equal-axes
    description: All axes are as long as each other, so an operand that is aligned with the wrong one still fits.
    op: $op
    dtype: float32
    matrix: {op: [Add, Mul, PRelu], b: [[4], [4, 1], [4, 1, 1], [4, 4], [4, 1, 4]], layout: [null, channels_last]}
    inputs: [[4, 4, 4, 4], $b]
