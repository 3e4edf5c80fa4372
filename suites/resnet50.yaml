suite: resnet50
description: Every distinct layer of ResNet-50 at batch 1, with constant weights, in float32 and quantised.
include: shapes/resnet50.yaml
tests:
  - name: conv
    op: Conv
    shapes: resnet50-convolutions
    inputs:
      X: &image [1, c, side, side]
      W: {shape: [k, c, r, r], constant: true}
      B: &per_filter {shape: [k], constant: true}
    attrs: &window
      strides: [$stride, $stride]
      pads: [$r // 2, $r // 2, $r // 2, $r // 2]

  - name: conv-quantised
    description: uint8 activations, and symmetric int8 weights with a scale for each filter.
    op: QLinearConv
    shapes: resnet50-convolutions
    inputs:
      x: {shape: *image, dtype: uint8}
      x_scale: &scalar {shape: [], constant: true}
      x_zero_point: {shape: [], dtype: uint8, constant: true}
      w: {shape: [k, c, r, r], dtype: int8, constant: true}
      w_scale: *per_filter
      w_zero_point: {shape: [k], data: {constant: 0}, constant: true}
      y_scale: *scalar
      y_zero_point: {shape: [], dtype: uint8, constant: true}
      B: *per_filter
    attrs: *window

  - name: batchnorm
    op: BatchNormalization
    shapes: resnet50-activations
    inputs: [*image, &per_channel {shape: [c], constant: true}, *per_channel, *per_channel, *per_channel]

  - {name: relu, op: Relu, shapes: resnet50-activations, inputs: [*image]}
  - {name: shortcut, op: Add, shapes: resnet50-shortcuts, inputs: [*image, *image]}

  - name: maxpool
    op: MaxPool
    inputs: [[1, 64, 112, 112]]
    attrs: {kernel_shape: [3, 3], strides: [2, 2], pads: [1, 1, 1, 1]}

  - {name: globalpool, op: GlobalAveragePool, inputs: [[1, 2048, 7, 7]]}

  - name: classifier
    op: Gemm
    inputs: [[1, 2048], {shape: [1000, 2048], constant: true}, {shape: [1000], constant: true}]
    attrs: {transB: 1}

  - {name: softmax, op: Softmax, inputs: [[1, 1000]]}
