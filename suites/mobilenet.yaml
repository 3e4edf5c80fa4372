suite: mobilenet
description: Every distinct convolution of MobileNet V1 and V2 at batch 1, with constant weights, and their heads.
include: shapes/mobilenet.yaml
tests:
  - name: stem
    description: TensorFlow's exports pad at the end only, and PyTorch's on both sides.
    op: Conv
    matrix: {before: [0, 1]}
    inputs: [[1, 3, 224, 224], {shape: [32, 3, 3, 3], constant: true}, {shape: [32], constant: true}]
    attrs: {strides: [2, 2], pads: [$before, $before, 1, 1]}

  - name: depthwise
    op: Conv
    shapes: mobilenet-depthwise
    matrix: {before: [0, 1]}
    where: before == 1 or stride == 2
    inputs:
      X: &image [1, c, side, side]
      W: {shape: [c, 1, 3, 3], constant: true}
      B: &per_channel {shape: [c], constant: true}
    attrs: {group: $c, strides: [$stride, $stride], pads: [$before, $before, 1, 1]}

  - name: depthwise-quantised
    description: uint8 activations, and symmetric int8 weights with a scale for each channel.
    op: QLinearConv
    shapes: mobilenet-depthwise
    inputs:
      x: {shape: *image, dtype: uint8}
      x_scale: &scalar {shape: [], constant: true}
      x_zero_point: {shape: [], dtype: uint8, constant: true}
      w: {shape: [c, 1, 3, 3], dtype: int8, constant: true}
      w_scale: *per_channel
      w_zero_point: {shape: [c], data: {constant: 0}, constant: true}
      y_scale: *scalar
      y_zero_point: {shape: [], dtype: uint8, constant: true}
      B: *per_channel
    attrs: {group: $c, strides: [$stride, $stride], pads: [1, 1, 1, 1]}

  - name: pointwise
    op: Conv
    shapes: mobilenet-pointwise
    inputs: [*image, {shape: [k, c, 1, 1], constant: true}, {shape: [k], constant: true}]

  - name: relu6
    op: Clip
    shapes: [{c: 96, side: 112}, {c: 384, side: 14}, {c: 1280, side: 7}]
    inputs: [{shape: *image, data: {normal: [1, 4]}}, {values: 0, constant: true}, {values: 6, constant: true}]

  - name: shortcut
    op: Add
    shapes: [{c: 24, side: 56}, {c: 32, side: 28}, {c: [64, 96], side: 14}, {c: 160, side: 7}]
    inputs: [*image, *image]

  - {name: globalpool, op: GlobalAveragePool, matrix: {c: [1024, 1280]}, inputs: [[1, c, 7, 7]]}

  - name: classifier
    op: Gemm
    matrix: {c: [1024, 1280]}
    inputs: [[1, c], {shape: [1000, c], constant: true}, {shape: [1000], constant: true}]
    attrs: {transB: 1}
