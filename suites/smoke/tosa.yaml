suite: smoke
tests:
  - {name: rescale, op: Rescale, inputs: [[3, 5], [5], [5], [], []]}
  - {name: table, op: Table, inputs: [[3, 5], [256]]}
  - {name: mulshift, op: MulShift, inputs: [[3, 5], [5]], attrs: {shift: 10}}
  - {name: averagepoolinteger, op: AveragePoolInteger, inputs: [[1, 2, 5, 5]], attrs: {kernel_shape: [2, 3]}}
  - name: convtransposeintegerbias
    op: ConvTransposeIntegerBias
    inputs: [[1, 2, 4, 4], [2, 3, 3, 3], [3], [], []]
    attrs: {strides: [2, 2]}
