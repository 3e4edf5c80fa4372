# Tensors as large as models have them, and dense. Here libraries pick their widest tiles, split their sums and cap their grids.
suite: large
include: opvet:conformance/long-axes.yaml
defaults: {dtype: [float32, float16, bfloat16]}
tests:
  - name: model-long-axes
    description: What `conformance` has in float32 and row-major.
    op: $op
    shapes: long_axes
    matrix: {form: [{dtype: float16, layout: null}, {dtype: bfloat16, layout: null}, {dtype: float32, layout: channels_last}]}
    where: "op != 'MatMulInteger' and op != 'DequantizeLinear'"
    layout: $layout
    inputs: $in
    attrs: $with

  - name: model-products
    op: MatMul
    matrix:
      size:
        - {m: 1, k: 4096, n: 4096}
        - {m: 16, k: 8192, n: 12288}
        - {m: 4, k: 28672, n: 1024}
        - {m: 2, k: 256, n: 151936}
        - {m: 1024, k: 1024, n: 1024}
        - {m: 2055, k: 2056, n: 2050}
        - {m: 4096, k: 64, n: 4096}
        - {m: 16400, k: 128, n: 136}
        - {m: 64, k: 131072, n: 64}
        - {m: 8200, k: 4096, n: 1}
    inputs: [[m, k], [k, n]]

  - name: model-linear
    op: Gemm
    matrix: {size: [{m: 1, k: 4096, n: 14336}, {m: 8, k: 14336, n: 4096}, {m: 515, k: 4096, n: 1024}, {m: 4100, k: 768, n: 768}]}
    inputs: [[m, k], {shape: [n, k], constant: true}, {shape: [n], constant: true}]
    attrs: {transB: 1}

  - name: model-batched-products
    op: MatMul
    matrix:
      operands: [{a: [96, 197, 64], b: [96, 64, 197]}, {a: [2, 8, 1030, 1030], b: [2, 8, 1030, 40]}, {a: [130, 3, 8], b: [8, 33000]},
                 {a: [2, 17, 33001], b: [2, 33001, 17]}]
      layout: [null, transposed]
    pairwise: true
    inputs: [$a, {shape: $b, layout: $layout}]

  - name: model-integer-products
    op: MatMulInteger
    dtype: int8
    matrix: {size: [{m: 1, k: 4096, n: 4096}, {m: 515, k: 1024, n: 1030}, {m: 17, k: 33000, n: 64}]}
    inputs: [[m, k], {shape: [k, n], dtype: int8, constant: true}]

  - name: model-convolutions
    op: $op
    pairwise: true
    matrix:
      layer:
        - {label: stem, op: Conv, x: [2, 3, 224, 224], w: [64, 3, 7, 7], with: {strides: [2, 2], pads: [3, 3, 3, 3]}}
        - {label: patches, op: Conv, x: [2, 3, 336, 336], w: [1024, 3, 14, 14], with: {strides: [14, 14]}}
        - {label: video-patches, op: Conv, x: [256, 3, 2, 14, 14], w: [1280, 3, 2, 14, 14], with: {strides: [2, 14, 14]}}
        - {label: block, op: Conv, x: [32, 64, 28, 28], w: [64, 64, 3, 3], with: &same {pads: [1, 1, 1, 1]}}
        - {label: deep, op: Conv, x: [2, 1280, 8, 8], w: [1280, 1280, 3, 3], with: *same}
        - {label: bottleneck, op: Conv, x: [8, 1024, 14, 14], w: [2048, 1024, 1, 1], with: {strides: [2, 2]}}
        - {label: grouped, op: Conv, x: [4, 256, 28, 28], w: [256, 8, 3, 3], with: {group: 32, pads: [1, 1, 1, 1]}}
        - {label: depthwise, op: Conv, x: [8, 96, 56, 56], w: [96, 1, 7, 7], with: {group: 96, pads: [3, 3, 3, 3]}}
        - {label: atrous, op: Conv, x: [1, 960, 65, 65], w: [960, 1, 3, 3], with: {group: 960, dilations: [4, 4], pads: [4, 4, 4, 4]}}
        - {label: template, op: Conv, x: [1, 1, 264, 270], w: [1, 1, 257, 257], with: {}}
        - {label: decoder, op: Conv, x: [1, 128, 256, 256], w: [3, 128, 3, 3], with: *same}
        - {label: photograph, op: Conv, x: [1, 3, 1080, 1920], w: [2, 3, 3, 3], with: *same}
        - {label: volume, op: Conv, x: [1, 16, 32, 64, 64], w: [16, 16, 3, 3, 3], with: {pads: [1, 1, 1, 1, 1, 1]}}
        - {label: positions, op: Conv, x: [1, 768, 199], w: [768, 48, 128], with: {group: 16, pads: [64, 64]}}
        - {label: speech, op: Conv, x: [1, 128, 3000], w: [384, 128, 3], with: {pads: [1, 1]}}
        - {label: up, op: ConvTranspose, x: [2, 256, 32, 32], w: [256, 128, 4, 4], with: {strides: [2, 2], pads: [1, 1, 1, 1]}}
        - {label: vocoder, op: ConvTranspose, x: [1, 64, 9000], w: [64, 32, 16], with: {strides: [8], pads: [4, 4]}}
      layout: &images [null, channels_last]
    inputs: [{shape: $x, layout: $layout}, {shape: $w, constant: true}]
    attrs: $with

  - name: model-attention
    op: Attention
    dtype: [float16, bfloat16]
    matrix:
      size:
        - {label: prompt, q: [1, 2, 2055, 128], kv: [1, 1, 2055, 128], causal: 1, window: -1}
        - {label: window, q: [1, 1, 8200, 64], kv: [1, 1, 8200, 64], causal: 1, window: 4095}
        - {label: image, q: [1, 1, 4096, 40], kv: [1, 1, 4096, 40], causal: 0, window: -1}
        - {label: cross, q: [2, 8, 4096, 64], kv: [2, 8, 77, 64], causal: 0, window: -1}
        - {label: encoder, q: [8, 12, 197, 64], kv: [8, 12, 197, 64], causal: 0, window: -1}
        - {label: decoder, q: [1, 1, 1030, 512], kv: [1, 1, 1030, 512], causal: 0, window: -1}
        - {label: context, q: [1, 8, 1, 128], kv: [1, 1, 131100, 128], causal: 0, window: -1}
        - {label: million, q: [1, 1, 4, 16], kv: [1, 1, 1048600, 16], causal: 0, window: -1}
    opset: "25 if $window > 0 else null"
    inputs: {Q: $q, K: $kv, V: {shape: $kv, data: {normal: [1, 1]}}}
    attrs: {is_causal: $causal, left_window_size: "$window if window > 0 else null"}

  - name: model-rows
    description: Many rows that are long too, and few that are very long.
    op: $op
    shapes:
      use:
        - {label: Softmax, op: Softmax, others: [], with: {}}
        - {label: LogSoftmax, op: LogSoftmax, others: [], with: {}}
        - {label: Softmax-columns, op: Softmax, others: [], with: {axis: 0}}
        - {label: LayerNorm, op: LayerNormalization, others: [[n], [n]], with: {}}
        - {label: RMSNorm, op: RMSNormalization, others: [[n]], with: {}}
        - {label: ReduceSum, op: ReduceSum, others: [{values: [1]}], with: {}}
        - {label: ReduceMean-columns, op: ReduceMean, others: [{values: [0]}], with: {}}
        - {label: ReduceMax, op: ReduceMax, others: [{values: [1]}], with: {}}
        - {label: ArgMax, op: ArgMax, others: [], with: {axis: 1}}
        - {label: ArgMin-columns, op: ArgMin, others: [], with: {}}
        - {label: TopK, op: TopK, others: [{values: [100]}], with: {}}
        - {label: CumSum, op: CumSum, others: [{values: 1}], with: {}}
        - {label: Transpose, op: Transpose, others: [], with: {}}
        - {label: Add, op: Add, others: [[n]], with: {}}
        - {label: Gelu, op: Gelu, others: [], with: {}}
        - {label: CrossEntropy, op: SoftmaxCrossEntropyLoss, others: [[m]], with: {reduction: none}}
    matrix: {size: [{m: 2050, n: 1024}, {m: 65, n: 16384}, {m: 33, n: 32768}, {m: 4, n: 262147}]}
    inputs: "[[$m, n]] + others"
    attrs: $with

  - name: model-middle-axis
    op: $op
    pairwise: true
    matrix:
      use:
        - {label: ReduceSum, op: ReduceSum, others: [{values: [1]}], with: {}}
        - {label: ReduceMax, op: ReduceMax, others: [{values: [1]}], with: {}}
        - {label: ArgMax, op: ArgMax, others: [], with: &middle {axis: 1}}
        - {label: TopK, op: TopK, others: [{values: [300]}], with: *middle}
        - {label: CumSum, op: CumSum, others: [{values: 1}], with: {}}
        - {label: Softmax, op: Softmax, others: [], with: *middle}
      x: [[2, 1048577, 2], [3, 1030, 1030], [2, 300, 4100]]
    inputs: "[$x] + others"
    attrs: $with

  - name: model-others
    op: $op
    dtype: [float32, float16]
    matrix:
      use:
        - {label: LSTM, op: LSTM, in: [[9, 33, 256], {shape: [2, 2048, 256], data: &small {normal: [0, 0.03]}}, {shape: [2, 2048, 512], data: *small}], with: &both {hidden_size: 512, direction: bidirectional}}
        - {label: GRU, op: GRU, in: [[9, 33, 256], {shape: [2, 1536, 256], data: *small}, {shape: [2, 1536, 512], data: *small}], with: *both}
        - {label: DFT, op: DFT, in: [[2, 65536, 2]], with: {}}
        - {label: DFT-rows, op: DFT, in: [[65537, 4, 2]], with: {}}
        - {label: Einsum, op: Einsum, in: [[2, 520, 8, 40], [2, 515, 8, 40]], with: {equation: "bqhd,bkhd->bhqk"}}
        - {label: Embedding, op: Gather, in: [[32000, 256], [4, 2055]], with: {}}
        - {label: GatherElements, op: GatherElements, in: [[515, 4100], [515, 300]], with: {axis: 1}}
        - {label: ScatterElements, op: ScatterElements, in: [[4100, 130], [8200, 130], [8200, 130]], with: {reduction: add}}
        - {label: ScatterND, op: ScatterND, in: [[4100, 1030], [515, 1], [515, 1030]], with: {}}
        - {label: GridSample, op: GridSample, in: [[2, 32, 128, 130], [2, 130, 128, 2]], with: {}}
        - {label: Trilu, op: Trilu, in: [[2, 2055, 2055]], with: {}}
        - {label: Where, op: Where, in: [[1030, 1030], [3, 1030, 1030], []], with: {}}
        - {label: DepthToSpace, op: DepthToSpace, in: [[1, 48, 270, 480]], with: {blocksize: 4}}
    inputs: $in
    attrs: $with

  - name: model-images
    op: $op
    shapes:
      use:
        - {label: MaxPool, op: MaxPool, others: [], with: &window {kernel_shape: [3, 3], strides: [2, 2], pads: [1, 1, 1, 1]}}
        - {label: AveragePool, op: AveragePool, others: [], with: *window}
        - {label: GlobalAveragePool, op: GlobalAveragePool, others: [], with: {}}
        - {label: BatchNorm, op: BatchNormalization, others: &four [[c], [c], [c], [c]], with: {}}
        - {label: BatchNorm-training, op: BatchNormalization, others: *four, with: {training_mode: 1}}
        - {label: InstanceNorm, op: InstanceNormalization, others: [[c], [c]], with: {}}
        - {label: GroupNorm, op: GroupNormalization, others: [[c], [c]], with: {num_groups: "min($c, 32)"}}
        - {label: Resize-nearest, op: Resize, others: [null, {values: [1, 1, 2, 2]}], with: {}}
        - {label: Resize-linear, op: Resize, others: [null, {values: [1, 1, 0.6, 1.3]}], with: {mode: linear}}
        - {label: Pad, op: Pad, others: [{values: [0, 0, 1, 1, 0, 0, 1, 1]}], with: {mode: reflect}}
        - {label: Transpose, op: Transpose, others: [], with: {perm: [0, 2, 3, 1]}}
        - {label: Concat, op: Concat, others: [[n, 1, h, w]], with: {axis: 1}}
    pairwise: true
    matrix: {size: [{n: 1, c: 3, h: 1080, w: 1920}, {n: 1, c: 128, h: 128, w: 128}, {n: 64, c: 320, h: 8, w: 8}], layout: *images}
    layout: $layout
    inputs: "[[$n, c, h, w]] + others"
    attrs: $with
    outputs: "['running_mean', 'running_var'] if $label == 'BatchNorm-training' else []"

  - name: model-long-signals
    description: Positions and counts past 2²⁴ do not fit float32.
    op: $op
    dtype: float32
    matrix:
      use:
        - {label: MaxPool, op: MaxPool, in: [&signal [1, 1, 16777259]], with: {kernel_shape: [2], strides: [2], ceil_mode: 1}}
        - {label: AveragePool, op: AveragePool, in: [*signal], with: {kernel_shape: [3]}}
        - {label: Conv, op: Conv, in: [*signal, [1, 1, 10]], with: {strides: [5]}}
        - {label: ArgMax, op: ArgMax, in: [{shape: *signal, data: {integers: [0, 3]}}], with: {axis: 2, select_last_index: 1}}
        - {label: TopK, op: TopK, in: [{shape: *signal, data: {normal: [0, 1], order: ascending}}, {values: [5]}], with: {}}
        - {label: ReduceMean, op: ReduceMean, in: [&positive {shape: [1, 2, 16777259], data: {uniform: [0.5, 1.5]}}], with: {}}
        - {label: ReduceL2, op: ReduceL2, in: [*positive], with: {}}
        - {label: Gather, op: Gather, in: [*signal, {values: [16777217, 16777257, -2]}], with: {axis: 2}}
    inputs: $in
    attrs: $with
