suite: smoke
tests:
  - {name: identity, op: Identity, inputs: [[3, 5]]}
  - {name: reshape, op: Reshape, inputs: [[2, 3, 4], {values: [0, -1]}]}
  - {name: flatten, op: Flatten, inputs: [[2, 3, 4]], attrs: {axis: 2}}
  - {name: squeeze, op: Squeeze, inputs: [[1, 3, 1], {values: [-1]}]}
  - {name: unsqueeze, op: Unsqueeze, inputs: [[3, 4], {values: [0, 2]}]}
  - {name: transpose, op: Transpose, inputs: [[2, 5, 9]], attrs: {perm: [2, 0, 1]}}
  - {name: depthtospace, op: DepthToSpace, inputs: [[1, 8, 2, 3]], attrs: {blocksize: 2}}
  - {name: spacetodepth, op: SpaceToDepth, inputs: [[1, 2, 4, 6]], attrs: {blocksize: 2}}
  - {name: reversesequence, op: ReverseSequence, inputs: [[5, 3, 2], {values: [5, 1, 3]}]}

  - {name: concat, op: Concat, inputs: [[2, 3], [2, 5]], attrs: {axis: 1}}
  - {name: split, op: Split, inputs: [[2, 8], {values: [3, 5]}], attrs: {axis: 1}}
  - {name: slice, op: Slice, inputs: [[5, 9], {values: [1, -1]}, {values: [4, 0]}, null, {values: [1, -2]}]}
  - {name: expand, op: Expand, inputs: [[3, 1], {values: [2, 1, 4]}]}
  - {name: tile, op: Tile, inputs: [[2, 3], {values: [2, 3]}]}
  - {name: pad, op: Pad, inputs: [[3, 5], {values: [1, 2, 0, 3]}], attrs: {mode: reflect}}
  - {name: centercroppad, op: CenterCropPad, inputs: [[7, 4], {values: [4, 7]}]}
  - {name: trilu, op: Trilu, inputs: [[4, 5], {values: 1}]}
  - {name: compress, op: Compress, inputs: [[3, 4], {values: [true, false, true]}], attrs: {axis: 0}}

  - {name: gather, op: Gather, inputs: [[9, 4], [2, 3]]}
  - {name: gatherelements, op: GatherElements, inputs: [[3, 7], [3, 4]], attrs: {axis: 1}}
  - {name: gathernd, op: GatherND, inputs: [[3, 4, 5], [6, 2]]}
  - {name: scatterelements, op: ScatterElements, inputs: [[3, 7], [3, 4], [3, 4]], attrs: {axis: 1}}
  - {name: scatternd, op: ScatterND, inputs: [[3, 4, 5], [6, 2], [6, 5]], attrs: {reduction: add}}
  - {name: tensorscatter, op: TensorScatter, inputs: [[2, 2, 9, 4], [2, 2, 3, 4], [2]]}
  - {name: col2im, op: Col2Im, inputs: [[1, 8, 12], {values: [4, 5]}, {values: [2, 2]}]}

  - {name: shape, op: Shape, inputs: [[2, 3, 4]]}
  - {name: size, op: Size, inputs: [[2, 3, 4]]}
  - {name: constantofshape, op: ConstantOfShape, inputs: [{values: [2, 3]}], attrs: {value: {values: [1.5]}}}
  - {name: eyelike, op: EyeLike, inputs: [[3, 4]], attrs: {k: 1}}
  - {name: range, op: Range, inputs: [{values: 1}, {values: 9}, {values: 1.5}]}
  - {name: onehot, op: OneHot, inputs: [[2, 3], {values: 5}, [2]]}
  - {name: nonzero, op: NonZero, inputs: [{values: [[1, 0, 2], [0, 3, 0]]}]}
  - {name: unique, op: Unique, inputs: [{values: [2, 1, 1, 3, 2]}], outputs: [counts]}

  - {name: resize-nearest, op: Resize, inputs: {X: [1, 2, 3, 4], scales: {values: [1, 1, 2, 2]}}}
  - {name: resize-linear, op: Resize, inputs: {X: [1, 2, 5, 4], sizes: {values: [1, 2, 3, 7]}}, attrs: {mode: linear}}
  - {name: gridsample, op: GridSample, inputs: [[1, 2, 4, 5], [1, 3, 3, 2]]}
