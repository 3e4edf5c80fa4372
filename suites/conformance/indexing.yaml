suite: conformance
tests:
  - name: gather-axes
    op: Gather
    dtype: [float32, int8]
    pairwise: true
    matrix: {axis: [0, 1, -1], indices: [[], [1], [0], [17], [2, 3, 2]], type: &index_types [int32, int64]}
    inputs: [[5, 7, 9], {shape: $indices, dtype: $type}]
    attrs: {axis: $axis}

  - name: gather-rows
    description: An embedding table, with rows around vector widths.
    op: Gather
    dtype: &widths [int8, float16, float32, int64]
    matrix: {width: [1, 3, 8, 17, 65], known: [false, true]}
    inputs: [{shape: [131, width], constant: $known}, [2, 9]]

  - name: gather-long-axis
    description: Indices that 16 bits cannot hold.
    op: $op
    matrix: {op: [Gather, GatherElements], type: *index_types}
    inputs: [[70001], {values: [0, 32768, 65536, 70000, -1, -65537, -70001], dtype: $type}]

  - name: gather-types
    op: $op
    dtype: &plain [float32, float64, float16, bfloat16, int8, uint8, int16, uint16, int32, uint32, int64, uint64, bool]
    matrix: {op: [Gather, GatherElements, GatherND]}
    inputs: [[5, 7], [33, 2]]
    data: special

  - name: gatherelements-axes
    description: The indices may be shorter than the data along any axis.
    op: GatherElements
    dtype: [float32, int8]
    matrix: &elements
      form:
        - {label: first, axis: 0, at: [3, 5, 17]}
        - {label: first_narrow, axis: 0, at: [4, 2, 9]}
        - {label: middle, axis: 1, at: [4, 4, 17]}
        - {label: middle_narrow, axis: -2, at: [3, 1, 16]}
        - {label: last, axis: -1, at: [4, 5, 17]}
        - {label: last_narrow, axis: 2, at: [2, 3, 7]}
        - {label: empty, axis: 1, at: [4, 0, 17]}
      type: *index_types
    inputs: [[4, 5, 17], {shape: $at, dtype: $type}]
    attrs: {axis: $axis}

  - name: gathernd-depths
    op: GatherND
    dtype: [float32, int8]
    matrix: {batch: [0, 1, 2], depth: [1, 2, 3, 4], count: [[], [7], [2, 3], [0]]}
    where: [batch + depth <= 4, "dtype == 'float32' or count == [7]"]
    inputs: [[2, 3, 5, 9], "[[], [2], [2, 3]][batch] + count + [depth]"]
    attrs: {batch_dims: $batch}

  - name: scatterelements-axes
    op: ScatterElements
    pairwise: true
    matrix: {<<: *elements, reduction: &reductions [none, add, mul, max, min]}
    inputs: [[4, 5, 17], {shape: $at, dtype: $type}, $at]
    attrs: {axis: $axis, reduction: $reduction}

  - name: scatternd-vector
    op: ScatterND
    shapes: [{label: one, at: [[1]], new: [[]]}, {label: several, at: [[3, 1]], new: [[3]]}]
    inputs: [[9], $at, $new]

  - name: scatternd-depths
    op: ScatterND
    pairwise: true
    matrix:
      form:
        - {label: one, at: [1], new: [5, 17]}
        - {label: planes, at: [3, 1], new: [3, 5, 17]}
        - {label: rows, at: [2, 4, 2], new: [2, 4, 17]}
        - {label: elements, at: [65, 3], new: [65]}
        - {label: empty, at: [0, 2], new: [0, 17]}
      reduction: *reductions
      known: [false, true]
    inputs: [[4, 5, 17], {shape: $at, constant: $known}, $new]
    attrs: {reduction: $reduction}

  - name: scatter-types
    op: $op
    dtype: *plain
    matrix:
      op: &scatters
        - {label: Elements, op: ScatterElements, at: [6, 9], new: [6, 9]}
        - {label: ND, op: ScatterND, at: [6, 1], new: [6, 9]}
      reduction: *reductions
    where: reduction == "none" or dtype in ["float64", "float16", "int8", "int32", "int64", "bool"]
    inputs: [[7, 9], $at, $new]
    attrs: {reduction: $reduction}

  - name: scatter-special
    op: $op
    dtype: [float32, float64]
    matrix: {op: *scatters, reduction: *reductions}
    inputs: [[7, 9], $at, $new]
    data: special
    attrs: {reduction: $reduction}

  - name: scatter-collisions
    description: Hundreds of updates meet in each place, so a kernel that races loses some.
    op: $op
    dtype: [float32, int64]
    matrix:
      op:
        - {label: Elements, op: ScatterElements, at: [1000, 17]}
        - {label: ND, op: ScatterND, at: [1000, 1]}
      reduction: [add, max]
    inputs: [[3, 17], $at, [1000, 17]]
    attrs: {reduction: $reduction}

  - name: tensorscatter-caches
    op: TensorScatter
    dtype: [float32, float16]
    pairwise: true
    matrix: {new: [1, 3, 9], axis: [1, -2, -1], mode: [linear, circular], starts: [null, [4]]}
    inputs: [[4, 9, 9, 9], [4, new if axis == 1 else 9, new if axis == -2 else 9, new if axis == -1 else 9], $starts]
    attrs: {axis: $axis, mode: $mode}

  - name: col2im-windows
    op: Col2Im
    matrix:
      window:
        - {label: overlapping, image: [5, 7], block: [2, 3], s: [1, 1], d: [1, 1], p: [0, 0, 0, 0], l: 20}
        - {label: tiling, image: [4, 6], block: [2, 3], s: [2, 3], d: [1, 1], p: [0, 0, 0, 0], l: 4}
        - {label: gaps, image: [8, 9], block: [2, 3], s: [3, 4], d: [1, 1], p: [0, 0, 0, 0], l: 6}
        - {label: padded, image: [5, 17], block: [2, 3], s: [1, 1], d: [1, 1], p: [1, 1, 1, 1], l: 102}
        - {label: lopsided, image: [5, 7], block: [2, 3], s: [2, 1], d: [1, 1], p: [0, 2, 1, 0], l: 21}
        - {label: dilated, image: [6, 9], block: [2, 3], s: [1, 2], d: [3, 2], p: [0, 0, 0, 0], l: 9}
        - {label: 3d, image: [3, 4, 5], block: [1, 2, 3], s: [1, 2, 1], d: [1, 1, 1], p: [0, 0, 1, 0, 0, 0], l: 24}
        - {label: 3d_dilated, image: [3, 4, 6], block: [1, 2, 3], s: [1, 1, 1], d: [1, 2, 2], p: [0, 0, 0, 0, 0, 0], l: 12}
      planes: [{n: 1, c: 1}, {n: 2, c: 3}]
    inputs: [[n, 6 * c, l], {values: $image}, {values: $block}]
    attrs: {strides: $s, dilations: $d, pads: $p}
