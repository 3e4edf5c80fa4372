suite: conformance
tests:
  - name: identity-types
    description: Every bit must come through, NaN and subnormal numbers too.
    op: Identity
    dtype: &all [float32, float64, float16, bfloat16, float8_e4m3fn, float8_e5m2, int4, uint4, int8, uint8, int16, uint16, int32, uint32, int64, uint64, bool]
    matrix: {x: [[0, 3], [3, 33]]}
    inputs: [$x]
    data: special

  - name: reshape-forms
    op: Reshape
    dtype: &few [float32, int8]
    matrix:
      form:
        - {label: flat, x: [3, 5, 7], to: [-1], zero: 0}
        - {label: copied, x: [3, 5, 8], to: [0, 0, 2, -1], zero: 0}
        - {label: copied_last, x: [4, 6, 5], to: [-1, 2, 0], zero: 0}
        - {label: to_scalar, x: [1, 1], to: [], zero: 0}
        - {label: from_scalar, x: [], to: [1, -1, 1], zero: 0}
        - {label: rank7, x: [128], to: [2, 2, 2, 2, 2, 2, 2], zero: 1}
        - {label: empty_copied, x: [0, 3, 4], to: [0, 12], zero: 0}
        - {label: empty_inferred, x: [3, 0, 4], to: [-1, 6], zero: 0}
        - {label: empty_allowed, x: [0, 3, 4], to: [3, 4, 0], zero: 1}
      known: &known [false, true]
    inputs: [$x, {values: $to, constant: $known}]
    attrs: {allowzero: $zero}

  - name: reshape-types
    op: Reshape
    dtype: *all
    inputs: [[3, 5, 7], {values: [7, -1]}]
    data: special

  - name: flatten-axes
    op: Flatten
    dtype: *few
    matrix: {x: [[2, 3, 5], [4, 0, 3]], axis: {range: [-3, 3]}}
    inputs: [$x]
    attrs: {axis: $axis}

  - name: squeeze-axes
    op: $op
    dtype: [float32, int64]
    pairwise: true
    matrix:
      op: [{label: Squeeze, op: Squeeze, x: [1, 3, 1, 5, 1]}, {label: Unsqueeze, op: Unsqueeze, x: [3, 5, 2]}]
      axes: [[0], [-1], [2, 0], [-1, 0], [4, -3, 0]]
      known: *known
    inputs: [$x, {values: $axes, constant: $known}]

  - name: squeeze-all
    op: Squeeze
    matrix: {x: [[1, 3, 1], [1, 1], [2, 3], [1, 0, 1]], opset: [11, 13, 24]}
    opset: $opset
    inputs: [$x]

  - name: squeeze-attribute
    op: $op
    opset: 11
    matrix: {op: [Squeeze, Unsqueeze], axes: [[0], [-1], [2, 0]]}
    inputs: [[1, 3, 1]]
    attrs: {axes: $axes}

  - name: transpose-tiles
    description: Matrices around the tiles of each element width.
    op: Transpose
    dtype: &widths [int8, float16, float32, int64]
    pairwise: true
    matrix: {m: [1, 3, 4, 8, 17, 33], n: [2, 7, 8, 16, 65]}
    inputs: [[m, n]]

  - name: transpose-orders
    description: Every order of four axes.
    op: Transpose
    dtype: [uint8, float32]
    pairwise: true
    matrix: {a: &axes4 [0, 1, 2, 3], b: *axes4, c: *axes4, x: [[2, 3, 5, 17], [1, 9, 1, 4]]}
    where: a != b != c != a
    inputs: [$x]
    attrs: {perm: [$a, $b, $c, 6 - $a - $b - $c]}

  - name: transpose-types
    op: Transpose
    dtype: *all
    matrix:
      form:
        - {label: odd, x: [3, 5, 7], perm: [2, 0, 1]}
        - {label: rank6, x: [2, 3, 2, 1, 5, 3], perm: [4, 0, 5, 3, 1, 2]}
        - {label: empty, x: [3, 0, 2], perm: [1, 2, 0]}
    inputs: [$x]
    data: special
    attrs: {perm: $perm}

  - name: depthtospace-blocks
    op: DepthToSpace
    dtype: &images [float32, float16, uint8]
    matrix: {mode: [DCR, CRD], block: [1, 2, 3, 4], image: &planes [{c: 1, h: 1, w: 1}, {c: 3, h: 2, w: 17}]}
    inputs: [[2, c * block * block, h, w]]
    attrs: {blocksize: $block, mode: $mode}

  - name: spacetodepth-blocks
    op: SpaceToDepth
    dtype: *images
    matrix: {block: [1, 2, 3, 4], image: *planes}
    inputs: [[2, c, h * block, w * block]]
    attrs: {blocksize: $block}

  - name: reversesequence-lengths
    op: ReverseSequence
    dtype: *widths
    matrix: {batch: [0, 1], x: [[5, 5], [5, 5, 3, 3]], lengths: [[5, 1, 2, 3, 4], [5, 0, 2, 0, 4]]}
    inputs: [$x, {values: $lengths}]
    attrs: {batch_axis: $batch, time_axis: 1 - $batch}

  - name: concat-pairs
    op: Concat
    dtype: [int8, float32]
    pairwise: true
    matrix: {a: [0, 1, 7, 16], b: [0, 3, 33], axis: [0, 1, -1]}
    inputs:
      - [a if axis == 0 else 2, a if axis == 1 else 3, a if axis == -1 else 5]
      - [b if axis == 0 else 2, b if axis == 1 else 3, b if axis == -1 else 5]
    attrs: {axis: $axis}

  - name: concat-types
    op: Concat
    dtype: &plain [float32, float64, float16, bfloat16, int8, uint8, int16, uint16, int32, uint32, int64, uint64, bool]
    inputs: [[3, 5], {shape: [3, 17], constant: true}, [3, 0], [3, 1]]
    data: special
    attrs: {axis: 1}

  - name: concat-counts
    description: One input, and more than a kernel's argument block may hold.
    op: Concat
    dtype: *few
    matrix:
      inputs:
        - {label: one, xs: [[2, 3]]}
        - {label: seventeen, xs: [&x [2, 3], *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x]}
      axis: [0, 1]
    inputs: $xs
    attrs: {axis: $axis}

  - name: split-parts
    op: Split
    dtype: *widths
    pairwise: true
    matrix: {parts: [[17], [1, 16], [8, 0, 9], [3, 5, 2, 7]], axis: [0, 1, -1]}
    inputs: [[17 if axis == 0 else 2, 17 if axis == 1 else 3, 17 if axis == -1 else 5], {values: $parts}]
    attrs: {axis: $axis}

  - name: split-evenly
    description: The last part is the smaller one.
    op: Split
    pairwise: true
    matrix: {n: [7, 12, 16, 31], count: [1, 2, 3, 4], axis: [0, 1]}
    inputs: [[n, n]]
    attrs: {axis: $axis, num_outputs: $count}

  - name: split-attribute
    op: Split
    opset: 11
    matrix: {axis: [0, -1]}
    inputs: [[7, 7]]
    attrs: {axis: $axis, split: [2, 4, 1]}

  - name: slice-ends
    description: Starts and ends inside, on and far beyond both ends of an axis.
    op: Slice
    matrix:
      start: [0, 3, -1, 9, -10, -9223372036854775808, 9223372036854775807]
      end: [0, 6, -1, -10, -9223372036854775808, 9223372036854775807]
      step: [1, 2, -1, -3]
    inputs: [[2, 9], {values: [$start]}, {values: [$end]}, {values: [1]}, {values: [$step]}]

  - name: slice-axes
    op: Slice
    dtype: *widths
    pairwise: true
    matrix:
      cut:
        - {label: leading, starts: [1], ends: [3], axes: [0], steps: [1]}
        - {label: inner, starts: [1, 2], ends: [4, 33], axes: [1, 2], steps: [1, 1]}
        - {label: unordered, starts: [-2, 0], ends: [0, 4], axes: [-1, 0], steps: [-5, 3]}
        - {label: reversed, starts: [-1, -1, -1], ends: [-99, -99, -99], axes: [0, 1, 2], steps: [-1, -1, -1]}
        - {label: huge_step, starts: [1], ends: [5], axes: [1], steps: [2147483647]}
      index: [{label: fed32, type: int32, known: false}, {label: constant64, type: int64, known: true}]
    inputs:
      data: [4, 5, 35]
      starts: {values: $starts, dtype: $type, constant: $known}
      ends: {values: $ends, dtype: $type, constant: $known}
      axes: {values: $axes, dtype: $type, constant: $known}
      steps: {values: $steps, dtype: $type, constant: $known}

  - name: slice-types
    op: Slice
    dtype: *plain
    inputs: [[5, 19], {values: [1, 2]}, {values: [4, -1]}]
    data: special

  - name: slice-attributes
    op: Slice
    opset: 9
    matrix: {start: [1, -3], end: [-1, 1000]}
    inputs: [[5, 9]]
    attrs: {starts: [$start], ends: [$end], axes: [1]}

  - name: expand-forms
    op: Expand
    dtype: [float32, float16, int64, bool]
    pairwise: true
    matrix:
      form:
        - {label: few, x: [2, 1, 3], to: [33, 1]}
        - {label: rows, x: [1, 17], to: [5, 17]}
        - {label: columns, x: [9, 1], to: [9, 17]}
        - {label: both_ways, x: [9, 1], to: [2, 1, 6]}
        - {label: shorter, x: [2, 9, 1], to: [4]}
        - {label: alternating, x: [2, 1, 3, 1, 5], to: [2, 3, 3, 7, 5]}
        - {label: nothing, x: [3, 9], to: []}
        - {label: to_empty, x: [1, 3], to: [0, 3]}
        - {label: from_empty, x: [0, 1], to: [1, 4]}
      known: *known
    inputs: [$x, {values: $to, constant: $known}]

  - name: expand-scalar
    op: Expand
    matrix: {to: [[], [3, 33]]}
    inputs: [[], {values: $to}]

  - name: tile-repeats
    op: Tile
    dtype: *widths
    pairwise: true
    matrix: {x: [[2, 3, 5], [1, 17, 1]], repeats: [[1, 1, 1], [3, 1, 1], [1, 2, 1], [1, 1, 7], [2, 3, 1], [2, 3, 2], [2, 0, 1]]}
    inputs: [$x, {values: $repeats}]

  - name: pad-modes
    op: Pad
    dtype: *few
    pairwise: true
    matrix:
      mode: &modes [constant, reflect, edge, wrap]
      pads:
        - [0, 0, 0, 0, 0, 0]
        - [0, 0, 1, 0, 0, 16]
        - [0, 2, 0, 0, 4, 0]
        - [2, 0, 0, 1, 0, 0]
        - [1, 2, 3, 2, 1, 4]
        - [0, -1, -2, 0, -1, -3]
        - [0, 2, -3, -1, 1, 0]
        - [0, -1, 2, 0, 2, -4]
      known: *known
    inputs: [[3, 5, 17], {values: $pads, constant: $known}]
    attrs: {mode: $mode}

  - name: pad-beyond-the-axis
    description: Padding longer than the axis reflects or wraps again.
    op: Pad
    matrix: {mode: *modes, n: [1, 2, 3], pads: [[0, 4, 0, 7], [5, 0, 3, 0]]}
    inputs: [[n, n], {values: $pads}]
    attrs: {mode: $mode}

  - name: pad-types
    op: Pad
    dtype: *all
    matrix: {mode: [constant, edge]}
    inputs: {data: {shape: [3, 9], data: special}, pads: {values: [1, 2, 0, 3]}, constant_value: []}
    attrs: {mode: $mode}

  - name: pad-values
    op: Pad
    dtype: [float32, float16, float64]
    matrix: {value: [-.inf, .nan, 0.1], x: [[2, 3], [0, 3], [2, 0]]}
    inputs: [$x, {values: [1, 0, 1, 2]}, {values: $value, constant: true}]

  - name: pad-axes
    op: Pad
    pairwise: true
    matrix: {mode: *modes, axes: [[1, 2], [-1, 0], [2, -2]], type: [int32, int64]}
    inputs: {data: [4, 5, 6], pads: {values: [1, 2, 3, 0]}, axes: {values: $axes, dtype: $type}}
    attrs: {mode: $mode}

  - name: pad-attributes
    op: Pad
    opset: 10
    matrix: {mode: [constant, reflect, edge]}
    inputs: [[1, 2, 4, 5]]
    attrs: {mode: $mode, pads: [0, 0, 1, 2, 0, 0, 3, 0], value: 1.5}

  - name: centercroppad-odd-and-even
    op: CenterCropPad
    pairwise: true
    matrix: {h: [2, 3, 6, 9], w: [1, 4, 7, 10], axes: [[0, 1], [-1, -3]]}
    inputs: [[6, 7, 5], {values: [$h, $w]}]
    attrs: {axes: $axes}

  - name: trilu-diagonals
    op: Trilu
    dtype: [float32, int64]
    matrix: {x: [[5, 5], [2, 3, 17], [9, 4], [0, 4]], k: [-2, 0, 1, 2], upper: [0, 1]}
    where: dtype == 'float32' or k == 1
    inputs: [$x, {values: $k}]
    data: special
    attrs: {upper: $upper}

  - name: trilu-far-diagonals
    description: The whole matrix is kept, however far away the diagonal is.
    op: Trilu
    matrix: {far: [5, 4294967296, 9223372036854775807], upper: [0, 1]}
    inputs: [[4, 5], {values: -$far if $upper else $far}]
    attrs: {upper: $upper}

  - name: compress-conditions
    op: Compress
    dtype: *few
    pairwise: true
    matrix:
      keep:
        - {label: some, keep: [true, false, true, true]}
        - {label: short, keep: [false, true]}
        - {label: none, keep: [false, false, false]}
      axis: [null, 0, 1, -1]
    inputs: [[4, 5, 4], {values: $keep}]
    attrs: {axis: $axis}

  - name: shape-slices
    op: Shape
    matrix: {start: [null, 1, -2, -9, 9], end: [null, 0, 3, -1, 9]}
    inputs: [[2, 3, 5, 7]]
    attrs: {start: $start, end: $end}

  - name: shape-types
    op: $op
    dtype: [float32, float16, int4, int64, bool]
    matrix: {op: [Shape, Size], x: [[], [3, 5]]}
    inputs: [$x]

  - name: constantofshape-types
    op: ConstantOfShape
    dtype: *all
    matrix: {to: [[], [3, 11], [2, 0]]}
    inputs: [{values: $to, dtype: int64}]
    attrs: {value: {values: [1], dtype: $dtype}}

  - name: constantofshape-values
    op: ConstantOfShape
    matrix:
      value:
        - {type: float32, v: -.inf}
        - {type: float32, v: .nan}
        - {type: float32, v: 1e-42}
        - {type: float64, v: 0.1}
        - {type: int64, v: 9007199254740993}
        - {type: uint64, v: 18446744073709551615}
    inputs: [{values: [5, 7]}]
    attrs: {value: {values: [$v], dtype: $type}}

  - name: eyelike-diagonals
    op: EyeLike
    pairwise: true
    matrix: {x: [[3, 3], [3, 17], [9, 4], [0, 2]], k: [-2, 0, 2], type: [null, int64, float64]}
    inputs: [$x]
    attrs: {k: $k, dtype: $type}

  - name: range-integers
    op: Range
    dtype: [int16, int32, int64, float32]
    matrix: {start: [0, -7], limit: [-20, 0, 33], delta: [1, 4, -3]}
    where: start != 0 or (limit != 0 and dtype == 'int64')
    inputs: [{values: $start}, {values: $limit}, {values: $delta}]

  - name: range-extremes
    description: The ends, or the distance between them, are beyond what a float or the type itself holds.
    op: Range
    dtype: $type
    matrix:
      ends:
        - {label: above_2p53, type: int64, start: 9007199254740993, limit: 9007199254741000, delta: 2}
        - {label: top64, type: int64, start: 9223372036854775800, limit: 9223372036854775807, delta: 3}
        - {label: bottom64, type: int64, start: -9223372036854775800, limit: -9223372036854775808, delta: -3}
        - {label: long_steps, type: int64, start: 0, limit: 4611686018427387905, delta: 1152921504606846976}
        - {label: across64, type: int64, start: -9000000000000000000, limit: 9000000000000000000, delta: 4000000000000000000}
        - {label: above_2p24, type: int32, start: 16777217, limit: 16777224, delta: 1}
        - {label: across32, type: int32, start: -2000000000, limit: 2000000000, delta: 900000000}
        - {label: across16, type: int16, start: -30000, limit: 30000, delta: 7000}
      known: *known
    inputs: [{values: $start}, {values: $limit, constant: $known}, {values: $delta, constant: $known}]

  - name: range-fractions
    op: Range
    dtype: [float32, float64]
    matrix: {start: [0, -2.3, 1000], delta: [0.1, -0.37], n: [5, 1000]}
    inputs: [{values: $start}, {values: $start + $delta * ($n - 0.5)}, {values: $delta}]

  - name: onehot-axes
    description: Indices count from the back too, and those out of range give only the off value.
    op: OneHot
    dtype: [float32, int64]
    pairwise: true
    matrix: {depth: [1, 5, 33], axis: [0, 1, -1, -2], type: [int64, float32]}
    where: type == "int64" or dtype == "float32"
    inputs: [{shape: [5, 9], dtype: $type}, {values: $depth}, [2]]
    attrs: {axis: $axis}

  - name: nonzero-values
    op: NonZero
    dtype: $type
    matrix:
      values:
        - {label: signs, type: float32, x: [0, -0.0, 1, -1]}
        - {label: special, type: float32, x: [[.nan, 0], [1e-42, -.inf]]}
        - {label: none, type: float32, x: [[0, 0], [0, 0]]}
        - {label: empty, type: float32, x: [[], []]}
        - {label: high_word, type: int64, x: [0, 4294967296, -9223372036854775808]}
        - {label: rank3, type: uint8, x: [[[0, 1], [2, 0]], [[0, 0], [128, 255]]]}
        - {label: mask, type: bool, x: [[true, false, true], [false, false, true]]}
    inputs: [{values: $x}]

  - name: unique-slices
    op: Unique
    dtype: [float32, int8, int64]
    matrix: {axis: [null, 0, -1], sorted: [0, 1]}
    inputs: [{values: [[3, -1, 3, 0], [2, 5, 2, 0], [3, -1, 3, 0], [-4, 5, -4, 0]]}]
    attrs: {axis: $axis, sorted: $sorted}
    outputs: [indices, inverse_indices, counts]

  - name: unique-above-2p53
    op: Unique
    dtype: int64
    inputs: [{values: [9007199254740993, 9007199254740992, 9007199254740993]}]
    outputs: [counts]
