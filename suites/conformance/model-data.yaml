# Data as models have it: masks in runs, outlier channels, large logits, dead rows and half-filled caches.
suite: conformance
defaults: {dtype: [float32, float16, bfloat16, float64]}
tests:
  - name: masked-logits
    description: Left padding makes whole blocks of a row −inf, where a running maximum gives −inf − −inf.
    op: $op
    pairwise: true
    matrix:
      op: [Softmax, LogSoftmax]
      mask:
        - {label: left, special: [-.inf], special_at: start, special_share: 0.95}
        - {label: right, special: [-.inf], special_at: end, special_share: 0.95}
        - {label: causal, special: [-.inf], special_at: future}
        - {label: finite_rows, special: [-65504], special_at: rows}
      n: [67, 1100]
    where: n == 67 or label == 'left'
    inputs: [[4, n]]
    data: $mask

  - name: masked-long-rows
    op: $op
    dtype: [float32, bfloat16]
    matrix: {op: [Softmax, LogSoftmax]}
    inputs: [[1, 33000]]
    data: {special: [-.inf], special_at: start, special_share: 0.999}

  - name: ordered-logits
    description: Every block of a row raises the maximum, or none does.
    op: $op
    pairwise: true
    matrix: {op: [Softmax, LogSoftmax], order: [ascending, descending]}
    inputs: [[2, 1100]]
    data: {normal: [0, 30], order: $order}

  - name: masked-losses
    description: Banned tokens, and logits far from zero.
    op: SoftmaxCrossEntropyLoss
    matrix:
      logits:
        - {label: banned, special: [-.inf], special_at: start, special_share: 0.9}
        - {label: large, normal: [300, 30]}
        - {label: very_negative, normal: [-300, 30]}
    inputs: [[3, 300], {values: [299, 280, 271]}]
    data: $logits
    attrs: {reduction: none}

  - name: attention-padding
    description: Padding on the left hides whole blocks of keys, and a padded query sees none.
    op: Attention
    pairwise: true
    matrix:
      place: [start, end, rows]
      kind:
        - {label: bool, type: bool, seen: 1, hidden: 0}
        - {label: neg_inf, type: null, seen: 0, hidden: -.inf}
        - {label: finite, type: null, seen: 0, hidden: -60000}
    where: label != 'finite' or place != 'rows'
    inputs:
      Q: [1, 2, 4, 16]
      K: [1, 2, 300, 16]
      V: [1, 2, 300, 16]
      attn_mask: {shape: [4, 300], dtype: $type, data: {constant: $seen, special: [$hidden], special_at: $place, special_share: 0.9 if $place != 'rows' else 0.5}}

  - name: attention-unused-cache
    description: The slots past a sample's length hold NaN, as memory that was never written may.
    op: Attention
    pairwise: true
    matrix: {q: [1, 3], causal: [0, 1]}
    where: dtype != 'float64' or (q == 1 and causal)
    inputs:
      Q: [4, 4, q, 16]
      K: &cache {shape: [4, 2, 72, 16], data: {unused_after: nonpad_kv_seqlen}}
      V: *cache
      nonpad_kv_seqlen: {values: [72, 13, 65, 3]}
    attrs: {is_causal: $causal}

  - name: attention-empty-cache
    op: Attention
    inputs: {Q: [2, 2, 1, 16], K: [2, 2, 8, 16], V: [2, 2, 8, 16], nonpad_kv_seqlen: {values: [0, 5]}}

  - name: attention-keyless-queries
    description: Whole blocks of queries see no key, as a sample has fewer keys than queries, or none.
    op: Attention
    dtype: [float32, float16, bfloat16]
    matrix: {q: [3, 140], causal: [0, 1]}
    inputs: {Q: [2, 1, q, 16], K: [2, 1, 8, 16], V: [2, 1, 8, 16], nonpad_kv_seqlen: {values: [0, 2]}}
    attrs: {is_causal: $causal}

  - name: attention-extreme-logits
    description: >
      Scores far below any finite stand-in for −inf, scores that overflow an exponential, and products that outgrow
      float16 before they are scaled.
    op: Attention
    matrix:
      scores:
        - {label: far_below, q: [180, 0.01], k: [-180, 0.01], scale: null}
        - {label: below, q: [8, 0.1], k: [-8, 0.1], scale: null}
        - {label: above, q: [8, 0.1], k: [8, 0.1], scale: null}
        - {label: unscaled, q: [0, 100], k: [0, 100], scale: 2e-5}
      softcap: [0.0, 5.0]
    where: [label != 'far_below' or dtype != 'float16', dtype != 'float64' or not softcap]
    inputs:
      Q: {shape: [1, 2, 3, 64], data: {normal: $q}}
      K: {shape: [1, 1, 70, 64], data: {normal: $k}}
      V: {shape: [1, 1, 70, 8], data: {normal: [3, 1]}}
    attrs: {scale: $scale, softcap: $softcap}

  - name: attention-masked-extremes
    description: What a kernel puts in place of a hidden block's maximum only shows beside scores that are far from it.
    op: Attention
    dtype: [float32, float16, bfloat16]
    matrix: {side: [-5, 5], hidden: [start, end]}
    inputs:
      Q: {shape: [1, 1, 4, 16], data: {normal: [6, 0.1]}}
      K: {shape: [1, 1, 300, 16], data: {normal: [$side, 0.1]}}
      V: {shape: [1, 1, 300, 8], data: {normal: [3, 1]}}
      attn_mask: {shape: [4, 300], dtype: bool, data: {constant: 1, special: [0], special_at: $hidden, special_share: 0.9}}

  - name: attention-outliers
    op: Attention
    matrix: {causal: [0, 1]}
    where: dtype != 'float64' or causal
    inputs: {Q: [1, 2, 9, 64], K: [1, 1, 70, 64], V: {shape: [1, 1, 70, 64], data: {outliers: 3000}}}
    data: {outliers: 8}
    attrs: {is_causal: $causal}

  - name: attention-groups
    description: Numbers of query heads to a key head that are no power of two, or are large.
    op: Attention
    dtype: [float32, float16, bfloat16]
    pairwise: true
    matrix: {group: [5, 7, 8, 16, 71], q: [1, 3]}
    inputs: {Q: [1, 2 * group, q, 16], K: [1, 2, 19, 16], V: [1, 2, 19, 16]}

  - name: attention-windows
    description: A window of 0 is a window, and one that is a key short of the whole still hides that key.
    op: Attention
    opset: 25
    matrix:
      window:
        - {left: 0, right: -1, causal: 1}
        - {left: 8, right: -1, causal: 1}
        - {left: 68, right: -1, causal: 1}
        - {left: 5, right: 3, causal: 0}
        - {left: -1, right: 0, causal: 0}
        - {left: 0, right: 64, causal: 0}
    dtype: [float32, float16, bfloat16]
    inputs: {Q: [1, 2, 70, 8], K: [1, 1, 70, 8], V: [1, 1, 70, 8]}
    attrs: {is_causal: $causal, left_window_size: $left, right_window_size: $right}

  - name: attention-windows-float64
    op: Attention
    opset: 25
    dtype: float64
    inputs: {Q: [1, 2, 12, 8], K: [1, 1, 12, 8], V: [1, 1, 12, 8]}
    attrs: {left_window_size: 5, right_window_size: 3}

  - name: attention-windows-cache
    description: The window moves with the past, and leaves whole blocks of it behind.
    op: Attention
    opset: 25
    dtype: [float32, float16, bfloat16]
    pairwise: true
    matrix: {q: [1, 5], left: [16, 128]}
    inputs:
      Q: [1, 2, q, 8]
      K: [1, 1, q, 8]
      V: [1, 1, q, 8]
      past_key: [1, 1, 400, 8]
      past_value: [1, 1, 400, 8]
    attrs: {is_causal: 1, left_window_size: $left}
    outputs: [present_key, present_value]

  - name: outliers-in-norms
    description: A few channels of the residual stream are thousands of times the rest. Padded tokens are zero.
    op: $op
    pairwise: true
    matrix:
      op: [LayerNormalization, RMSNormalization]
      values: &stream
        - {label: outliers, normal: [0, 1], outliers: 5000}
        - {label: dead_rows, special: [0], special_at: rows}
        - {label: near_the_top, uniform: [20000, 60000], signed: true}
    inputs: [[4, 512], [512]]
    data: $values

  - name: outliers-in-images
    op: $op
    pairwise: true
    matrix:
      use: [{op: InstanceNormalization, with: {}}, {op: GroupNormalization, with: {num_groups: 2}}]
      values: *stream
    inputs: [[2, 4, 130], [4], [4]]
    data: $values
    attrs: $with

  - name: outliers-in-products
    description: Partial sums outgrow float16 where the whole sum does not.
    op: MatMul
    matrix:
      operands:
        - {label: outliers, a: {outliers: 5000}, b: {scale: 0.05}}
        - {label: cancelling, a: {uniform: [190, 200]}, b: {choice: [-2, 2]}}
        - {label: tiny, a: {scale: 1e-3}, b: {scale: 1e-2}}
        - {label: dead_rows, a: {special: [0], special_at: rows}, b: {special: [0], special_at: start}}
    inputs: [{shape: [4, 512], data: $a}, {shape: [512, 16], data: $b}]

  - name: large-means
    description: The sum outgrows float16, and the mean does not.
    op: $op
    matrix:
      use:
        - {label: ReduceMean, op: ReduceMean, with: {}}
        - {label: ReduceL2, op: ReduceL2, with: {}}
        - {label: GlobalAveragePool, op: GlobalAveragePool, with: {}}
        - {label: AveragePool, op: AveragePool, with: {kernel_shape: [14, 14]}}
    inputs: [[1, 2, 16, 16]]
    data: {normal: [900, 100]}
    attrs: $with

  - name: activation-tails
    description: Past about 10 the exponential in a naive tanh of a cube overflows, and past 88 any other does.
    op: $op
    matrix:
      use:
        - {label: Gelu-tanh, op: Gelu, with: {approximate: tanh}}
        - {label: Gelu, op: Gelu, with: {}}
        - {label: Swish, op: Swish, with: {}}
        - {label: Sigmoid, op: Sigmoid, with: {}}
        - {label: Tanh, op: Tanh, with: {}}
        - {label: Softplus, op: Softplus, with: {}}
        - {label: Mish, op: Mish, with: {}}
        - {label: Elu, op: Elu, with: {}}
    inputs: [[515]]
    data: {log_uniform: [2, 60000], signed: true}
    attrs: $with

  - name: wide-ranges
    description: bfloat16 has float32's range, which a kernel loses by going through float16.
    op: $op
    dtype: [float32, bfloat16]
    matrix:
      use:
        - {label: Add, op: Add, in: [[4, 64], [64]]}
        - {label: Relu, op: Relu, in: [[4, 64]]}
        - {label: ReduceSum, op: ReduceSum, in: [[4, 64], {values: [1]}]}
        - {label: MatMul, op: MatMul, in: [[4, 64], {shape: [64, 8], data: uniform}]}
        - {label: Conv, op: Conv, in: [[1, 4, 6, 6], {shape: [4, 4, 3, 3], data: uniform}]}
        - {label: RMSNorm, op: RMSNormalization, in: [[4, 64], {shape: [64], data: uniform}]}
        - {label: LayerNorm, op: LayerNormalization, in: [[4, 64], {shape: [64], data: uniform}]}
        - {label: Attention, op: Attention, in: [&qk {shape: [1, 1, 5, 16], data: normal}, *qk, [1, 1, 5, 16]]}
      scale: [1e-9, 1e9]
    inputs: $in
    data: {normal: [0, $scale]}
