# The windows, groups and channels of real models' layers, each with its other sizes small. Libraries have kernels for them.
suite: conformance
defaults: {pairwise: true, dtype: [float32, float16, bfloat16]}
shape_sets:
  each_float: [{dtype: [float32, float16, bfloat16]}]
  windows:
    window:
      # Vision transformers and their stems
      - {label: patch4, x: [8, 12], k: [4, 4], s: [4, 4], d: [1, 1], p: [0, 0, 0, 0]}
      - {label: patch7, x: [15, 22], k: [7, 7], s: [4, 4], d: [1, 1], p: [3, 3, 3, 3]}
      - {label: patch8, x: [16, 27], k: [8, 8], s: [8, 8], d: [1, 1], p: [0, 0, 0, 0]}
      - {label: patch14, x: [28, 42], k: [14, 14], s: [14, 14], d: [1, 1], p: [0, 0, 0, 0]}
      - {label: patch16, x: [32, 48], k: [16, 16], s: [16, 16], d: [1, 1], p: [0, 0, 0, 0]}
      - {label: patch32, x: [32, 64], k: [32, 32], s: [32, 32], d: [1, 1], p: [0, 0, 0, 0]}
      # Wide and dilated windows
      - {label: k9, x: [9, 12], k: [9, 9], s: [1, 1], d: [1, 1], p: [4, 4, 4, 4]}
      - {label: k11, x: [23, 27], k: [11, 11], s: [4, 4], d: [1, 1], p: [2, 2, 2, 2]}
      - {label: k31, x: [7, 7], k: [31, 31], s: [1, 1], d: [1, 1], p: [15, 15, 15, 15]}
      - {label: k1x7, x: [5, 17], k: [1, 7], s: [1, 1], d: [1, 1], p: [0, 3, 0, 3]}
      - {label: k21x1, x: [17, 5], k: [21, 1], s: [1, 1], d: [1, 1], p: [10, 0, 10, 0]}
      - {label: atrous6, x: [14, 15], k: [3, 3], s: [1, 1], d: [6, 6], p: [6, 6, 6, 6]}
      - {label: atrous36, x: [9, 40], k: [3, 3], s: [1, 1], d: [36, 36], p: [36, 36, 36, 36]}
      # Speech and state-space models
      - {label: causal4, x: [19], k: [4], s: [1], d: [1], p: [3, 0]}
      - {label: causal24, x: [33], k: [24], s: [1], d: [1], p: [23, 0]}
      - {label: k7, x: [300], k: [7], s: [1], d: [9], p: [27, 27]}
      - {label: k10, x: [320], k: [10], s: [5], d: [1], p: [0, 0]}
      - {label: k16, x: [96], k: [16], s: [8], d: [1], p: [4, 4]}
      - {label: k128, x: [49], k: [128], s: [1], d: [1], p: [64, 64]}
      - {label: k1024, x: [1600], k: [1024], s: [256], d: [1], p: [0, 0]}
      - {label: dilated512, x: [600], k: [2], s: [1], d: [512], p: [512, 0]}
      - {label: k1x128, x: [1, 49], k: [1, 128], s: [1, 1], d: [1, 1], p: [0, 64, 0, 64]}
      # Video
      - {label: tubelet, x: [2, 14, 28], k: [2, 14, 14], s: [2, 14, 14], d: [1, 1, 1], p: [0, 0, 0, 0, 0, 0]}
      - {label: k3x1x1, x: [5, 4, 4], k: [3, 1, 1], s: [1, 1, 1], d: [1, 1, 1], p: [2, 0, 0, 0, 0, 0]}
      - {label: k1x3x3, x: [3, 7, 8], k: [1, 3, 3], s: [1, 2, 2], d: [1, 1, 1], p: [0, 1, 1, 0, 1, 1]}
      - {label: k5x7x7, x: [4, 8, 8], k: [5, 7, 7], s: [1, 2, 2], d: [1, 1, 1], p: [2, 3, 3, 2, 3, 3]}
tests:
  - name: layers-conv-windows
    op: Conv
    shapes: windows
    matrix:
      channels: [{label: dense, c: 3, f: 16, g: 1}, {label: grouped, c: 8, f: 8, g: 2}, {label: depthwise, c: 16, f: 16, g: 16}]
      use: [{n: 1, layout: null, constant: true}, {n: 2, layout: channels_last, constant: false}]
    inputs: [{shape: "[n, c] + x", layout: $layout}, {shape: "[f, c // g] + k", constant: $constant}, [f]]
    attrs: &window {strides: $s, dilations: $d, pads: $p, group: $g}

  - name: layers-integer-windows
    op: QLinearConv
    dtype: int8
    shapes: windows
    matrix: {channels: [{label: dense, c: 3, f: 16, g: 1}, {label: depthwise, c: 16, f: 16, g: 16}]}
    inputs: &quantised
      x: "[1, c] + x"
      x_scale: &scalar {shape: [], constant: true}
      x_zero_point: *scalar
      w: {shape: "[f, c // g] + k", dtype: int8, constant: true}
      w_scale: &per_filter {shape: [f], constant: true}
      w_zero_point: {shape: [f], data: {constant: 0}, constant: true}
      y_scale: *scalar
      y_zero_point: *scalar
      B: *per_filter
    attrs: *window

  - name: layers-conv-groups
    description: Packed kernels are picked by the channels and the filters of one group together.
    op: Conv
    shapes: each_float
    matrix:
      c: [1, 2, 3, 4, 6, 8, 16, 24]
      f: [1, 2, 3, 4, 8, 16, 20]
      g: [2, 3, 8, 32]
      k: [1, 3]
      s: [1, 2]
      use: &uses [{n: 1, layout: null, constant: true}, {n: 2, layout: null, constant: false}, {n: 2, layout: channels_last, constant: true}]
    where: dtype == 'float32' or (c in [2, 4, 8, 16] and f in [2, 4, 8, 16])
    inputs: [{shape: [n, c * g, 5, 6], layout: $layout}, {shape: [f * g, c, k, k], constant: $constant}]
    attrs: {group: $g, strides: [$s, $s], pads: [$k // 2, $k // 2, $k // 2, $k // 2]}

  - name: layers-conv-channels
    description: Winograd, tensor cores and kernels that block the batch are used only from some size on.
    op: Conv
    shapes: each_float
    matrix:
      size: &wide
        - {n: 1, c: 64, f: 64, g: 1, x: [14, 14]}
        - {n: 1, c: 128, f: 136, g: 1, x: [4, 5]}
        - {n: 1, c: 1028, f: 8, g: 1, x: [3, 3]}
        - {n: 1, c: 8, f: 1028, g: 1, x: [3, 3]}
        - {n: 1, c: 144, f: 144, g: 144, x: [7, 7]}
        - {n: 1, c: 1032, f: 1032, g: 1032, x: [3, 3]}
        - {n: 16, c: 16, f: 16, g: 1, x: [4, 4]}
        - {n: 67, c: 8, f: 8, g: 8, x: [4, 4]}
        - {n: 260, c: 3, f: 4, g: 1, x: [3, 3]}
        - {n: 1, c: 3, f: 2, g: 1, x: [3, 520]}
        - {n: 1, c: 4, f: 4, g: 4, x: [260, 3]}
      k: [1, 3]
      s: [1, 2]
      layout: &images [null, channels_last]
    inputs: [{shape: "[n, c] + x", layout: $layout}, {shape: [f, c // g, k, k], constant: true}, [f]]
    attrs: {group: $g, strides: [$s, $s], pads: [$k // 2, $k // 2, $k // 2, $k // 2]}

  - name: layers-conv-mixed-layouts
    description: With one channel or one tap, both layouts have the same memory, and a kernel may guess the wrong one.
    op: Conv
    shapes: [{c: [1, 4], layouts: [[null, channels_last], [channels_last, null]]}]
    matrix: {k: [1, 3], f: [1, 8]}
    inputs: [{shape: [2, c, 5, 6], layout: "$layouts[0]"}, {shape: [f, c, k, k], layout: "$layouts[1]"}]

  - name: layers-integer-residual
    description: The sum is clipped once, after the residual has been added.
    dtype: uint8
    pairwise: false
    matrix: {layout: [null, strided]}
    layout: $layout
    inputs:
      X: {shape: [1, 4, 5, 5], data: {integers: [0, 9]}}
      W: {shape: [8, 4, 3, 3], dtype: int8, data: {integers: [-9, 9]}, constant: true}
      skip: {shape: [1, 8, 3, 3], dtype: int32, data: {integers: [-128, 127]}}
      low: {values: -128, dtype: int32, constant: true}
      high: {values: 127, dtype: int32, constant: true}
    steps: [{op: ConvInteger, inputs: [X, W]}, {op: Add, inputs: [_, skip]}, {op: Clip, inputs: [_, low, high]}]

  - name: layers-integer-channels
    op: QLinearConv
    dtype: int8
    matrix:
      size: *wide
      window: [{k: [1, 1], s: [1, 1], d: [1, 1], p: [0, 0, 0, 0]}, {k: [3, 3], s: [2, 2], d: [1, 1], p: [1, 1, 1, 1]}]
    inputs: {<<: *quantised, x: "[n, c] + x"}
    attrs: *window

  - name: layers-convtranspose
    description: Vocoders, segmentation heads and decoders of volumes.
    op: ConvTranspose
    matrix:
      window:
        - {label: k4, x: [33], k: [4], s: [2], d: [1], p: [1, 1]}
        - {label: k11, x: [9], k: [11], s: [5], d: [1], p: [3, 3]}
        - {label: k16, x: [9], k: [16], s: [8], d: [1], p: [4, 4]}
        - {label: k512, x: [3], k: [512], s: [128], d: [1], p: [0, 0]}
        - {label: k5x5, x: [4, 17], k: [5, 5], s: [2, 2], d: [1, 1], p: [2, 2, 2, 2]}
        - {label: k4x4, x: [3, 5], k: [4, 4], s: [4, 4], d: [1, 1], p: [0, 0, 0, 0]}
        - {label: k16x16, x: [2, 3], k: [16, 16], s: [8, 8], d: [1, 1], p: [4, 4, 4, 4]}
        - {label: k2x2x2, x: [2, 3, 4], k: [2, 2, 2], s: [2, 2, 2], d: [1, 1, 1], p: [0, 0, 0, 0, 0, 0]}
        - {label: k3x3x3, x: [2, 3, 4], k: [3, 3, 3], s: [2, 2, 2], d: [1, 1, 1], p: [1, 1, 1, 1, 1, 1]}
      channels: [{c: 130, f: 2, g: 1}, {c: 4, f: 36, g: 1}, {c: 8, f: 4, g: 2}, {c: 16, f: 16, g: 16}]
      use: *uses
    inputs: [{shape: "[n, c] + x", layout: $layout}, {shape: "[c, f // g] + k", constant: $constant}, [f]]
    attrs: *window

  - name: layers-pools
    op: $op
    shapes:
      use:
        - {label: MaxPool, op: MaxPool, out: []}
        - {label: MaxPool-indices, op: MaxPool, out: [Indices]}
        - {label: AveragePool, op: AveragePool, out: []}
    matrix:
      window:
        - {label: k3, x: [34], k: [3], s: [2], p: [1, 1]}
        - {label: k300, x: [700], k: [300], s: [100], p: [0, 0]}
        - {label: k3x3, x: [8, 9], k: [3, 3], s: [2, 2], p: [1, 1, 1, 1]}
        - {label: k13x13, x: [10, 10], k: [13, 13], s: [1, 1], p: [6, 6, 6, 6]}
        - {label: k8x8, x: [16, 24], k: [8, 8], s: [8, 8], p: [0, 0, 0, 0]}
        - {label: k32x32, x: [32, 32], k: [32, 32], s: [32, 32], p: [0, 0, 0, 0]}
        - {label: k3x3x3, x: [3, 6, 7], k: [3, 3, 3], s: [1, 2, 2], p: [1, 1, 1, 1, 1, 1]}
      planes: [[2, 3], [1, 72], [17, 2]]
      layout: *images
    inputs: [{shape: planes + x, layout: $layout}]
    attrs: {kernel_shape: $k, strides: $s, pads: $p}
    outputs: $out

  - name: layers-image-norms
    description: Many channels, many in a group, many images and many pixels are each reduced by another kernel.
    op: $op
    shapes:
      use:
        - {label: BatchNorm, op: BatchNormalization, others: &four [[c], [c], [c], [c]], with: {}, out: []}
        - {label: BatchNorm-training, op: BatchNormalization, others: *four, with: {training_mode: 1}, out: [running_mean, running_var]}
        - {label: InstanceNorm, op: InstanceNormalization, others: [[c], [c]], with: {}, out: []}
        - {label: GroupNorm, op: GroupNormalization, others: [[c], [c]], with: {num_groups: $g}, out: []}
    matrix:
      size:
        - {n: 2, c: 320, g: 32, x: [3, 3]}
        - {n: 1, c: 2056, g: 2, x: [2, 3]}
        - {n: 130, c: 8, g: 2, x: [2, 3]}
        - {n: 2, c: 4, g: 2, x: [33, 36]}
      layout: *images
    inputs: "[[$n, c] + x] + others"
    layout: $layout
    attrs: $with
    outputs: $out

  - name: layers-resize
    description: Coordinates past 256 do not fit bfloat16, nor those past 2,048 float16.
    op: Resize
    dtype: [float32, float16, bfloat16, uint8]
    shapes: [{mode: [nearest, linear]}]
    matrix:
      size:
        - {label: wide, x: [1, 2, 2, 2100], y: [1, 2, 2, 3001]}
        - {label: tall, x: [1, 2, 2100, 2], y: [1, 2, 700, 3]}
        - {label: far_up, x: [1, 3, 2, 3], y: [1, 3, 32, 48]}
        - {label: far_down, x: [1, 3, 40, 70], y: [1, 3, 2, 3]}
        - {label: channels, x: [2, 130, 2, 3], y: [2, 130, 4, 6]}
        - {label: sequence, x: [2, 4, 9], y: [2, 4, 72]}
        - {label: volume, x: [2, 4, 2, 3, 4], y: [2, 4, 4, 6, 8]}
      transform: [half_pixel, align_corners]
      layout: *images
    inputs: {X: {shape: $x, layout: $layout}, sizes: {values: $y}}
    attrs: {mode: $mode, coordinate_transformation_mode: $transform}

  - name: layers-gridsample
    op: GridSample
    matrix: {x: [[1, 1, 3, 2100], [2, 67, 3, 4], [1, 2, 300, 3]], mode: [nearest, linear], layout: *images}
    inputs: [{shape: $x, layout: $layout}, ["x[0]", 5, 9, 2]]
    attrs: {mode: $mode}

  - name: layers-embedding
    description: Wide rows are copied by vectors, and few indices take another kernel than many.
    op: Gather
    dtype: [float32, float16, bfloat16, uint8]
    matrix: {width: [100, 768, 4100], at: [[1], [16], [2, 9]], layout: [null, pitched, transposed]}
    inputs: [{shape: [11, width], layout: $layout}, $at]

  - name: layers-losses
    op: $op
    shapes: [{op: [SoftmaxCrossEntropyLoss, NegativeLogLikelihoodLoss]}]
    matrix:
      size: [{x: [2], at: []}, {x: [10], at: []}, {x: [1000], at: []}, {x: [4100], at: []}, {x: [3, 33, 40], at: [33, 40]}]
      n: [1, 5]
      reduction: [none, mean, sum]
      layout: [null, transposed]
    inputs: [{shape: "[n] + x", layout: $layout}, "[n] + at"]
    attrs: {reduction: $reduction, ignore_index: "-100 if $n > 1 else null"}

  - name: layers-wider-parameters
    description: Mixed precision keeps statistics and gains in float32.
    op: $op
    dtype: [float16, bfloat16]
    matrix:
      use:
        - {label: BatchNorm, op: BatchNormalization, others: [&gains {shape: [16], dtype: float32}, *gains, *gains, *gains]}
        - {label: RMSNorm, op: RMSNormalization, others: [*gains]}
      layout: *images
    inputs: "[[2, 16, 3, 16]] + $others"
    layout: $layout

  - name: layers-scatter-sums
    description: An atomic add of 16 bits works on pairs, so odd widths and starts have code of their own.
    op: ScatterElements
    matrix: {width: [1, 7, 64], axis: [0, 1], layout: [null, transposed, misaligned]}
    layout: $layout
    inputs: [[9, width], [9, width], [9, width]]
    attrs: {axis: $axis, reduction: add}
