suite: llm-kernels
description: >
  The kernels of a language model's inference engine, in 16 bits unless --dtype says otherwise. Activations have outlier
  channels, and quantised elements fit their scales.
defaults: {dtype: [bfloat16, float16]}

shape_sets:
  # One token, a part of a tile and several tiles. 2,880 is no multiple of 128.
  products: [{m: 1, k: 2880, n: 320}, {m: 17, k: 1024, n: 264}, {m: 130, k: 512, n: 384}]
  rows: [{tokens: [1, 33], hidden: [2880, 7168]}]
  heads: [{h: 8, g: 2, d: 128}, {h: 7, g: 1, d: 64}, {h: 2, g: 2, d: 256}]

tests:
  # Quantised products. Weights lie as models store them, with k along the last axis.
  - name: mxfp4-weights
    shapes: products
    inputs:
      A: &activations {shape: [m, k], data: {normal: [0, 1], outliers: 20}}
      W: {shape: [n, k], dtype: e2m1, data: &weights {normal: [0, 0.02], outliers: 4, quantized: W_scale}, constant: true}
      W_scale: &w_powers {shape: [n, k // 32], dtype: e8m0, constant: true}
    steps:
      - &w_by_32 {op: DequantizeLinear, inputs: [W, W_scale], attrs: {block_size: 32, output_dtype: $dtype}, output: right}
      - &product {op: Gemm, inputs: [A, right], attrs: {transB: 1}}

  - name: mx-products
    description: MXFP4, MXFP6 and MXFP8, with both operands in blocks of 32.
    opset: $opset
    shapes: products
    matrix:
      format:
        - {label: mxfp4, a: e2m1, w: e2m1, opset: null}
        - {label: mxfp8, a: e4m3fn, w: e4m3fn, opset: null}
        - {label: mxfp8-mxfp4, a: e4m3fn, w: e2m1, opset: null}
        - {label: mxfp6, a: e3m2, w: e2m3, opset: 28}
    inputs:
      A: {shape: [m, k], dtype: $a, data: &a_levels {outliers: 20, special: [0], special_at: start, special_share: 0.1, quantized: A_scale}}
      A_scale: {shape: [m, k // 32], dtype: e8m0}
      W: {shape: [n, k], dtype: $w, data: *weights, constant: true}
      W_scale: *w_powers
    steps:
      - {op: DequantizeLinear, inputs: [A, A_scale], attrs: {block_size: 32, output_dtype: $dtype}, output: left}
      - *w_by_32
      - &both {op: Gemm, inputs: [left, right], attrs: {transB: 1}}

  - name: nvfp4
    description: Blocks of 16 with float8 scales, which one float32 scale for each tensor brings into range.
    shapes: products
    inputs:
      A: {shape: [m, k], dtype: e2m1, data: {outliers: 20, quantized: {scale: A_scale, tensor_scale: A_global}}}
      A_scale: {shape: [m, k // 16], dtype: e4m3fn}
      A_global: {shape: [], dtype: float32}
      W: {shape: [n, k], dtype: e2m1, data: {normal: [0, 0.02], quantized: {scale: W_scale, tensor_scale: W_global}}, constant: true}
      W_scale: {shape: [n, k // 16], dtype: e4m3fn, constant: true}
      W_global: {shape: [], dtype: float32, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [A_scale, A_global]}
      - {op: DequantizeLinear, inputs: [A, _], attrs: {block_size: 16, output_dtype: $dtype}, output: left}
      - {op: DequantizeLinear, inputs: [W_scale, W_global]}
      - {op: DequantizeLinear, inputs: [W, _], attrs: {block_size: 16, output_dtype: $dtype}, output: right}
      - *both

  - name: fp8-blocks
    description: A scale for each 1×128 of A and each 128×128 of W. ONNX blocks one axis, so W's scales are repeated first.
    shapes: products
    matrix:
      format: [{type: e4m3fn, size: 0.02}, {type: e4m3fnuz, size: 0.02}, {label: dead_expert, type: e4m3fn, size: 1e-21}]
    where: size == 0.02 or (m == 17 and dtype != 'float16')
    inputs:
      A: {shape: [m, k], dtype: $type, data: *a_levels}
      A_scale: {shape: [m, (k + 127) // 128], dtype: float32, layout: transposed}
      W: {shape: [n, k], dtype: $type, data: {normal: [0, $size], outliers: 4, quantized: {scale: W_scale, block: [128, 128]}}, constant: true}
      W_scale: {shape: [(n + 127) // 128, 1, (k + 127) // 128], dtype: float32, constant: true}
      repeats: {values: [1, 128, 1], constant: true}
      rows: {values: [-1, ($k + 127) // 128], constant: true}
      first: {values: [0], constant: true}
      last: {values: [$n], constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [A, A_scale], attrs: {block_size: 128, output_dtype: $dtype}, output: left}
      - {op: Expand, inputs: [W_scale, repeats]}
      - {op: Reshape, inputs: [_, rows]}
      - {op: Slice, inputs: [_, first, last]}
      - {op: DequantizeLinear, inputs: [W, _], attrs: {block_size: 128, output_dtype: $dtype}, output: right}
      - *both

  - name: scaled-rows
    description: A scale for each token and each output channel, and a bias.
    shapes: products
    matrix: {type: [e4m3fn, int8]}
    inputs:
      A: {shape: [m, k], dtype: $type, data: {outliers: 20, quantized: {scale: A_scale, block: [1, $k]}}}
      A_scale: {shape: [m], dtype: float32}
      W: {shape: [n, k], dtype: $type, data: {normal: [0, 0.02], quantized: {scale: W_scale, block: [1, $k]}}, constant: true}
      W_scale: {shape: [n], dtype: float32, constant: true}
      bias: {shape: [n], dtype: $dtype, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [A, A_scale], attrs: {axis: 0, output_dtype: $dtype}, output: left}
      - {op: DequantizeLinear, inputs: [W, W_scale], attrs: {axis: 0, output_dtype: $dtype}, output: right}
      - {op: Gemm, inputs: [left, right, bias], attrs: {transB: 1}}

  - name: int4-groups
    description: Symmetric groups, as in GPTQ.
    shapes: products
    matrix: {group: [32, 128]}
    inputs:
      A: *activations
      W: {shape: [n, k], dtype: int4, data: *weights, constant: true}
      W_scale: &group_scales {shape: [n, (k + group - 1) // group], dtype: $dtype, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [W, W_scale], attrs: {block_size: $group}, output: right}
      - *product

  - name: int-groups-zero-points
    description: Asymmetric groups, as in AWQ.
    opset: $opset
    shapes: products
    matrix: {format: [{type: uint4, group: 128, opset: null}, {type: uint2, group: 64, opset: 25}]}
    inputs:
      A: *activations
      W: {shape: [n, k], dtype: $type, data: {normal: [0.005, 0.02], quantized: {scale: W_scale, zero_point: W_zero}}, constant: true}
      W_scale: *group_scales
      W_zero: {shape: [n, (k + group - 1) // group], dtype: $type, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [W, W_scale, W_zero], attrs: {block_size: $group}, output: right}
      - *product

  - name: dynamic-fp8
    description: Each token's largest value sets its scale. A floor keeps that of a padded token above zero.
    shapes: rows
    inputs:
      X: {shape: [tokens, hidden], data: {normal: [0, 1], outliers: 50, special: [0], special_at: rows, special_share: 0.1 if $tokens > 1 else 0}}
      last: {values: [-1], constant: true}
      floor: {values: 1e-10, dtype: float32, constant: true}
      largest: {values: 448, dtype: float32, constant: true}
    steps:
      - {op: Cast, inputs: [X], attrs: {to: float32}, output: wide}
      - Abs
      - {op: ReduceMax, inputs: [_, last], attrs: {keepdims: 0}}
      - {op: Max, inputs: [_, floor]}
      - {op: Div, inputs: [_, largest], output: scale}
      - {op: QuantizeLinear, inputs: [wide, scale], attrs: {axis: 0, output_dtype: e4m3fn}}
    outputs: [scale]

  - name: dynamic-mx
    description: The scale of each block of 32 is a power of two, rounded up. Tiny blocks reach the smallest scale.
    matrix:
      format: [{type: e4m3fn, largest: 448}, {type: e2m1, largest: 6}]
      size: [1, 1e-36]
    where: size == 1 or dtype != 'float16'
    inputs:
      X: {shape: [9, 16, 32], data: {normal: [0, $size], outliers: 20}}
      last: {values: [-1], constant: true}
      largest: {values: $largest, dtype: float32, constant: true}
    steps:
      - {op: Cast, inputs: [X], attrs: {to: float32}, output: wide}
      - Abs
      - {op: ReduceMax, inputs: [_, last]}
      - {op: Div, inputs: [_, largest]}
      - {op: Cast, attrs: {to: e8m0}, output: scale}
      - {op: QuantizeLinear, inputs: [wide, scale], attrs: {axis: 2, block_size: 32, output_dtype: $type}}
    outputs: [scale]

  - name: int4-large-activations
    description: Kernels add up each group of A, to take the zero point out later. That sum outgrows float16.
    inputs:
      A: {shape: [4, 256], data: {normal: [3000, 3000]}}
      W: {shape: [64, 256], dtype: uint4, data: {normal: [0, 0.02], quantized: {scale: W_scale, zero_point: W_zero}}, constant: true}
      W_scale: {shape: [64, 8], dtype: $dtype, constant: true}
      W_zero: {shape: [64, 8], dtype: uint4, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [W, W_scale, W_zero], attrs: {block_size: 32}, output: right}
      - *product

  - name: zero-points-sizes
    description: AWQ's weights lie with n along the last axis, which its tiles need not divide.
    pairwise: true
    matrix: {m: [1, 24, 72], k: [128, 384], n: [8, 64, 128, 192]}
    inputs:
      A: *activations
      W: {shape: [k, n], dtype: uint4, data: {normal: [0.005, 0.02], quantized: {scale: W_scale, zero_point: W_zero}}, constant: true}
      W_scale: {shape: [k // 128, n], dtype: $dtype, constant: true}
      W_zero: {shape: [k // 128, n], dtype: uint4, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [W, W_scale, W_zero], attrs: {axis: 0, block_size: 128}}
      - {op: MatMul, inputs: [A, _]}

  - name: product-sizes
    description: Each range of tokens has a kernel of its own, and each has its own tails.
    shapes:
      format:
        - {label: int4, type: int4, block: 32, scale: $dtype}
        - {label: int8, type: int8, block: 64, scale: $dtype}
        - {label: fp8, type: e4m3fn, block: 128, scale: float32}
        - {label: mxfp4, type: e2m1, block: 32, scale: e8m0}
        - {label: nvfp4, type: e2m1, block: 16, scale: e4m3fn}
    pairwise: true
    matrix: {m: [1, 2, 3, 8, 16, 24, 48, 72], k: [64, 192, 208, 256, 416], n: [4, 8, 33, 64, 72, 192]}
    inputs:
      A: *activations
      W: {shape: [n, k], dtype: $type, data: *weights, constant: true}
      W_scale: {shape: [n, (k + block - 1) // block], dtype: $scale, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [W, W_scale], attrs: {block_size: $block, output_dtype: $dtype}, output: right}
      - *product

  - name: product-few-columns
    description: A router has fewer columns than one tile. Weights may also lie with n along the last axis, or in a batch.
    shapes:
      format:
        - {label: int4, type: int4, block: 32, scale: $dtype}
        - {label: fp8, type: e4m3fn, block: 32, scale: e8m0}
        - {label: mxfp4, type: e2m1, block: 32, scale: e8m0}
        - {label: nvfp4, type: e2m1, block: 16, scale: e4m3fn}
    pairwise: true
    matrix: {m: [1, 2, 40], blocks: [2, 17, 33], n: [1, 4, 33, 128], batch: [[], [2]]}
    inputs:
      A: {shape: "batch + [m, blocks * block]", data: normal}
      W: {shape: "batch + [blocks * block, n]", dtype: $type, data: {quantized: W_scale}, constant: true}
      W_scale: {shape: "batch + [blocks, n]", dtype: $scale, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [W, W_scale], attrs: {axis: -2, block_size: $block, output_dtype: $dtype}}
      - {op: MatMul, inputs: [A, _]}

  - name: product-shared-weights
    description: A batch may share its weights, and then their scales and zero points too.
    matrix: {type: [uint4, uint8], batch: [[], [1], [3]], m: [1, 9]}
    inputs:
      A: [3, m, 128]
      W: {shape: "batch + [128, 24]", dtype: $type, data: {normal: [0.01, 0.02], quantized: {scale: W_scale, zero_point: W_zero}}, constant: true}
      W_scale: {shape: "batch + [4, 24]", dtype: $dtype, constant: true}
      W_zero: {shape: "batch + [4, 24]", dtype: $type, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [W, W_scale, W_zero], attrs: {axis: -2, block_size: 32}}
      - {op: MatMul, inputs: [A, _]}

  - name: product-many-tokens
    description: Past a few hundred tokens the weights are dequantised first, or the tiles are the largest.
    pairwise: true
    matrix:
      format:
        - {label: int4, type: int4, block: 128, scale: $dtype}
        - {label: fp8, type: e4m3fn, block: 128, scale: float32}
        - {label: mxfp4, type: e2m1, block: 32, scale: e8m0}
      size: [{m: 256, k: 256, n: 256}, {m: 1, k: 4096, n: 4}, {m: 1031, k: 128, n: 64}, {m: 4100, k: 128, n: 16}, {m: 2, k: 14336, n: 64}, {m: 2, k: 128, n: 8200}]
    inputs:
      A: *activations
      W: {shape: [n, k], dtype: $type, data: *weights, constant: true}
      W_scale: {shape: [n, k // block], dtype: $scale, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [W, W_scale], attrs: {block_size: $block, output_dtype: $dtype}, output: right}
      - *product

  - name: scaled-rows-sizes
    pairwise: true
    matrix: {type: [e4m3fn, int8], m: [1, 4, 16, 40, 100, 300], k: [48, 272, 1040], n: [16, 88, 256], layout: [null, pitched]}
    inputs:
      A: {shape: [m, k], dtype: $type, layout: $layout, data: {outliers: 20, quantized: {scale: A_scale, block: [1, $k]}}}
      A_scale: {shape: [m], dtype: float32}
      W: {shape: [n, k], dtype: $type, data: {normal: [0, 0.02], quantized: {scale: W_scale, block: [1, $k]}}, constant: true}
      W_scale: {shape: [n], dtype: float32, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [A, A_scale], attrs: {axis: 0, output_dtype: $dtype}, output: left}
      - {op: DequantizeLinear, inputs: [W, W_scale], attrs: {axis: 0, output_dtype: $dtype}, output: right}
      - *both

  - name: dynamic-sizes
    pairwise: true
    matrix:
      format: [{type: e4m3fn, largest: 448}, {type: int8, largest: 127}]
      size: [{tokens: 3, hidden: 17}, {tokens: 5, hidden: 1368}, {tokens: 2, hidden: 16392}, {tokens: 1031, hidden: 128}]
      layout: [null, pitched, misaligned]
    inputs:
      X: {shape: [tokens, hidden], layout: $layout, data: {normal: [0, 1], outliers: 50}}
      last: {values: [-1], constant: true}
      floor: {values: 1e-10, dtype: float32, constant: true}
      largest: {values: $largest, dtype: float32, constant: true}
    steps:
      - {op: Cast, inputs: [X], attrs: {to: float32}, output: wide}
      - Abs
      - {op: ReduceMax, inputs: [_, last], attrs: {keepdims: 0}}
      - {op: Max, inputs: [_, floor]}
      - {op: Div, inputs: [_, largest], output: scale}
      - {op: QuantizeLinear, inputs: [wide, scale], attrs: {axis: 0, output_dtype: $type}}
    outputs: [scale]

  # Attention
  - name: prefill
    description: Heads lie inside tokens, as they leave the projection.
    op: Attention
    shapes: heads
    matrix: {tokens: [33, 300]}
    layout: permuted
    inputs: {Q: [1, h, tokens, d], K: [1, g, tokens, d], V: [1, g, tokens, d]}
    data: {outliers: 4}
    attrs: {is_causal: 1}

  - name: prefill-variants
    op: Attention
    opset: 25
    matrix:
      variant: &variants
        - {label: window, window: 127, softcap: 0.0, scale: null}
        - {label: softcap, window: -1, softcap: 30.0, scale: 0.5}
    layout: pitched
    inputs: {Q: [2, 260, 4 * 64], K: [2, 260, 64], V: [2, 260, 64]}
    data: {outliers: 4}
    attrs: {q_num_heads: 4, kv_num_heads: 1, is_causal: 1, left_window_size: $window, softcap: $softcap, scale: $scale}

  - name: prefill-chunks
    description: A part of a prompt, or speculated tokens, at the end of a cache. Each head size has tiles of its own.
    op: Attention
    opset: 25
    pairwise: true
    matrix:
      d: [64, 96, 128, 192, 256]
      tokens: [{q: 8, kv: 1100}, {q: 40, kv: 600}, {q: 130, kv: 130}, {q: 160, kv: 290}]
      heads: [{h: 1, g: 1}, {h: 3, g: 1}, {h: 4, g: 2}]
      variant:
        - {label: causal, causal: 1, window: -1, softcap: 0.0}
        - {label: whole, causal: 0, window: -1, softcap: 0.0}
        - {label: window, causal: 1, window: 100, softcap: 0.0}
        - {label: window_softcap, causal: 1, window: 256, softcap: 3.0}
    layout: permuted
    inputs: {Q: [2, h, q, d], K: [2, g, kv, d], V: [2, g, kv, d], nonpad_kv_seqlen: {values: [$kv, "max($q, kv - 37)"]}}
    attrs: {is_causal: $causal, left_window_size: $window, softcap: $softcap}

  - name: decode-batches
    description: How far the keys are split follows from the samples, the heads and the longest sequence.
    op: Attention
    pairwise: true
    matrix:
      size: [{n: 1, kv: 8200}, {n: 8, kv: 520}, {n: 70, kv: 40}, {n: 260, kv: 9}]
      heads: [{h: 2, g: 2}, {h: 5, g: 1}, {h: 12, g: 2}, {h: 16, g: 1}, {h: 32, g: 1}]
      d: [64, 128]
    inputs: {Q: [n, h, 1, d], K: [n, g, kv, d], V: [n, g, kv, d], nonpad_kv_seqlen: {shape: [n], data: {integers: [$kv // 2, $kv]}}}

  - name: decode
    description: One token, or a few speculated ones, against a cache whose unused slots hold NaN.
    op: Attention
    shapes: heads
    matrix: {tokens: [1, 4]}
    inputs:
      Q: [3, h, tokens, d]
      K: &cache {shape: [3, g, 2064, d], data: {unused_after: nonpad_kv_seqlen}}
      V: *cache
      nonpad_kv_seqlen: &lengths {values: [2049, 17, 1301]}
    attrs: {is_causal: 1}

  - name: decode-variants
    op: Attention
    opset: 25
    matrix: {variant: *variants}
    inputs: {Q: [3, 4, 1, 64], K: [3, 1, 2064, 64], V: [3, 1, 2064, 64], nonpad_kv_seqlen: *lengths}
    data: {outliers: 4}
    attrs: {is_causal: 1, left_window_size: $window, softcap: $softcap, scale: $scale}

  - name: decode-latent
    description: Multi-head latent attention has one wide key head.
    op: Attention
    inputs: {Q: [2, 16, 1, 576], K: [2, 1, 700, 576], V: [2, 1, 700, 512]}
    attrs: {scale: 0.072}

  - name: decode-long
    op: Attention
    inputs: {Q: [1, 4, 1, 64], K: [1, 1, 66000, 64], V: {shape: [1, 1, 66000, 64], data: {normal: [5, 10]}}}

  - name: decode-paged
    description: A table gives each sequence its pages of 16 tokens.
    inputs:
      K_pages: &pages {shape: [40, 16, 2 * 64], data: normal}
      V_pages: *pages
      table: {shape: [3, 20], dtype: int32, data: {integers: [0, 39]}}
      tokens: {values: [3, 320, 128], constant: true}
      Q: [3, 1, 8 * 64]
      lengths: {values: [320, 17, 201]}
    steps:
      - {op: Gather, inputs: [K_pages, table]}
      - {op: Reshape, inputs: [_, tokens], output: keys}
      - {op: Gather, inputs: [V_pages, table]}
      - {op: Reshape, inputs: [_, tokens], output: values}
      - {op: Attention, inputs: {Q: Q, K: keys, V: values, nonpad_kv_seqlen: lengths}, attrs: {q_num_heads: 8, kv_num_heads: 2}}

  - name: decode-fp8-cache
    inputs:
      K: {shape: [2, 2, 600, 128], dtype: e4m3fn, data: {outliers: 4, quantized: K_scale}}
      K_scale: {shape: [], dtype: float32}
      V: {shape: [2, 2, 600, 128], dtype: e4m3fn, data: {normal: [0, 3], quantized: V_scale}}
      V_scale: {shape: [], dtype: float32}
      Q: [2, 8, 1, 128]
    steps:
      - {op: DequantizeLinear, inputs: [K, K_scale], attrs: {output_dtype: $dtype}, output: keys}
      - {op: DequantizeLinear, inputs: [V, V_scale], attrs: {output_dtype: $dtype}, output: values}
      - {op: Attention, inputs: [Q, keys, values]}

  - name: quantized-cache-sizes
    description: A quantised cache has its own kernel for each size of head, in prefill too.
    pairwise: true
    matrix:
      type: [e4m3fn, e5m2, int8]
      head: [{d: 64, dv: 64}, {d: 96, dv: 96}, {d: 192, dv: 128}, {d: 256, dv: 256}, {d: 576, dv: 512}]
      use: [{q: 1, causal: 0}, {q: 70, causal: 1}]
    inputs:
      K: {shape: [1, 2, 70, d], dtype: $type, data: {quantized: K_scale}}
      K_scale: {shape: [], dtype: float32}
      V: {shape: [1, 2, 70, dv], dtype: $type, data: {normal: [0, 3], quantized: V_scale}}
      V_scale: {shape: [], dtype: float32}
      Q: [1, 4, q, d]
    steps:
      - {op: DequantizeLinear, inputs: [K, K_scale], attrs: {output_dtype: $dtype}, output: keys}
      - {op: DequantizeLinear, inputs: [V, V_scale], attrs: {output_dtype: $dtype}, output: values}
      - {op: Attention, inputs: [Q, keys, values], attrs: {is_causal: $causal}}

  - name: cache-write
    op: TensorScatter
    inputs: [[3, 2, 512, 128], {shape: [3, 2, 4, 128], layout: sliced}, {values: [508, 0, 255]}]

  # Norms
  - name: add-norm
    description: The new residual is an output too.
    shapes: rows
    matrix: {op: [RMSNormalization, LayerNormalization]}
    inputs:
      X: [tokens, hidden]
      residual: &stream {shape: [tokens, hidden], data: {normal: [0, 1], outliers: 1000}}
      weight: &gains {shape: [hidden], constant: true}
    steps:
      - {op: Add, inputs: [X, residual], output: sum}
      - {op: $op, inputs: [_, weight], attrs: {epsilon: 1e-6}}
    outputs: [sum]

  - name: add-norm-sizes
    pairwise: true
    matrix: {hidden: [64, 100, 896, 1024, 3584, 5120, 16384], tokens: [1, 3], layout: [null, pitched], op: [RMSNormalization, LayerNormalization]}
    inputs: {X: {shape: [tokens, hidden], layout: $layout}, residual: [tokens, hidden], weight: *gains}
    steps:
      - {op: Add, inputs: [X, residual], output: sum}
      - {op: $op, inputs: [_, weight], attrs: {epsilon: 1e-6}}
    outputs: [sum]

  - name: norm-offset-weight
    description: Gemma multiplies by 1 + weight.
    shapes: rows
    inputs: {weight: *gains, one: {values: 1, constant: true}, X: *stream}
    steps:
      - {op: Add, inputs: [weight, one]}
      - {op: RMSNormalization, inputs: [X, _], attrs: {epsilon: 1e-6}}

  - name: norm-quantize
    shapes: rows
    matrix: {to: [e4m3fn, int8]}
    inputs: {X: {shape: [tokens, hidden], layout: pitched, data: {normal: [0, 1], outliers: 5}}, weight: *gains, scale: {values: 0.02, dtype: float32}}
    steps:
      - {op: RMSNormalization, inputs: [X, weight]}
      - {op: QuantizeLinear, inputs: [_, scale], attrs: {output_dtype: $to}}

  - name: qk-norm
    description: Each head of a slice of the fused QKV projection.
    op: RMSNormalization
    matrix: {tokens: [1, 33]}
    inputs: [{shape: [tokens, 8, 128], layout: sliced}, {shape: [128], constant: true}]
    attrs: {epsilon: 1e-6}

  # RoPE
  - name: rope
    op: RotaryEmbedding
    matrix:
      style: [{label: halves, interleaved: 0}, {label: pairs, interleaved: 1}]
      head: [{d: 128, r: 128}, {d: 192, r: 64}]
      tokens: [1, 33]
    inputs:
      X: {shape: [2, tokens, 4 * d], layout: pitched}
      cos_cache: &table {shape: [70000, r // 2], constant: true}
      sin_cache: *table
      position_ids: [2, tokens]
    attrs: {num_heads: 4, interleaved: $interleaved, rotary_embedding_dim: $r}

  - name: rope-sizes
    description: A token's heads may be more than one block has threads for.
    op: RotaryEmbedding
    pairwise: true
    matrix: {size: [{h: 128, tokens: 2}, {h: 40, tokens: 5}, {h: 1, tokens: 1031}], head: [{d: 64, r: 32}, {d: 128, r: 128}, {d: 512, r: 128}], interleaved: [0, 1]}
    inputs: [{shape: [1, tokens, h * d], layout: pitched}, &angles {shape: [2048, r // 2], constant: true}, *angles, [1, tokens]]
    attrs: {num_heads: $h, interleaved: $interleaved, rotary_embedding_dim: $r}

  - name: qk-norm-rope
    description: With many tokens, a warp takes several heads.
    shapes: [{h: 8, tokens: 33, d: 128}, {h: 32, tokens: 515, d: 64}]
    matrix: {part: [1, 2], interleaved: [0, 1]}
    inputs:
      X: {shape: [1, h, tokens, d], layout: permuted}
      weight: {shape: [d], constant: true}
      cos: &short_table {shape: [4096, d // part // 2], constant: true}
      sin: *short_table
      positions: [1, tokens]
    steps:
      - {op: RMSNormalization, inputs: [X, weight]}
      - {op: RotaryEmbedding, inputs: [_, cos, sin, positions], attrs: {interleaved: $interleaved, rotary_embedding_dim: $d // part}}

  # Gated MLPs
  - name: gate-and-multiply
    description: The gate and the other half come from one projection.
    matrix:
      gate: &gates [{label: silu, op: Swish, with: {}}, {label: gelu, op: Gelu, with: {}}, {label: gelu_tanh, op: Gelu, with: {approximate: tanh}}]
      size: [{tokens: 1, width: 14336}, {tokens: 33, width: 1408}]
    inputs: {X: {shape: [tokens, 2 * width], data: {normal: [0, 2], outliers: 10}}}
    steps:
      - {op: Split, attrs: {axis: 1, num_outputs: 2}, output: [gate, up]}
      - {op: $op, inputs: [gate], attrs: $with}
      - {op: Mul, inputs: [_, up]}

  - name: gate-sizes
    pairwise: true
    matrix: {gate: *gates, width: [8, 100, 512, 768, 2880], tokens: [1, 2, 9], layout: [null, pitched]}
    inputs: {X: {shape: [tokens, 2 * width], data: {normal: [0, 2]}, layout: $layout}}
    steps:
      - {op: Split, attrs: {axis: 1, num_outputs: 2}, output: [gate, up]}
      - {op: $op, inputs: [gate], attrs: $with}
      - {op: Mul, inputs: [_, up]}

  - name: gated-projection
    matrix: {gate: *gates, tokens: [1, 33]}
    inputs:
      X: &tokens {shape: [tokens, 512], data: {normal: [0, 1], outliers: 10}}
      W_up: &up {shape: [512, 704], data: {normal: [0, 0.03]}, constant: true}
      W_gate: *up
    steps:
      - {op: MatMul, inputs: [X, W_up], output: up}
      - {op: MatMul, inputs: [X, W_gate]}
      - {op: $op, attrs: $with}
      - {op: Mul, inputs: [_, up]}

  - name: gated-mlp
    matrix: {tokens: [1, 33]}
    inputs: {X: *tokens, W_up: *up, W_gate: *up, W_down: {shape: [704, 512], data: {normal: [0, 0.03]}, constant: true}}
    steps:
      - {op: MatMul, inputs: [X, W_up], output: up}
      - {op: MatMul, inputs: [X, W_gate]}
      - Swish
      - {op: Mul, inputs: [_, up]}
      - {op: MatMul, inputs: [_, W_down]}

  # Mixtures of experts
  - name: routing
    description: The softmax of the best experts' logits.
    pairwise: true
    matrix: {experts: [8, 60, 128, 384, 512], best: [1, 2, 6, 8, 10], tokens: [1, 33]}
    where: best < experts
    inputs: {logits: {shape: [tokens, experts], data: {normal: [0, 2]}}, count: {values: [$best], constant: true}}
    steps: [{op: TopK, output: [chosen, experts]}, Softmax]

  - name: routing-with-bias
    description: A bias for each expert decides which are chosen, and is no part of their weights.
    matrix: {offset: [0, 20]}
    inputs:
      logits: {shape: [33, 160], data: {normal: [-6, 3]}}
      bias: {shape: [160], dtype: float32, data: {normal: [$offset, 0.05]}, constant: true}
      count: {values: [8], constant: true}
    steps:
      - {op: Cast, inputs: [logits], attrs: {to: float32}}
      - {op: Sigmoid, output: scores}
      - {op: Add, inputs: [_, bias]}
      - {op: TopK, inputs: [_, count], output: [biased, experts]}
      - {op: GatherElements, inputs: [scores, experts], attrs: {axis: 1}}

  - name: grouped-products
    description: Each token meets its own expert's weights. Some experts get many tokens, and some none.
    matrix: {tokens: [1, 37]}
    inputs:
      W: {shape: [8, 256, 136], data: {normal: [0, 0.05]}, constant: true}
      expert: &experts {shape: [tokens], dtype: int32, data: {choice: [0, 0, 0, 0, 0, 2, 3, 7]}}
      X: &routed {shape: [tokens, 1, 256], data: {normal: [0, 1], outliers: 10}}
    steps: [{op: Gather, inputs: [W, expert]}, {op: MatMul, inputs: [X, _]}]

  - name: grouped-products-mxfp4
    matrix: {tokens: [1, 37]}
    inputs:
      W: {shape: [8, 256, 136], dtype: e2m1, data: *weights, constant: true}
      W_scale: {shape: [8, 8, 136], dtype: e8m0, constant: true}
      expert: *experts
      X: *routed
    steps:
      - {op: DequantizeLinear, inputs: [W, W_scale], attrs: {block_size: 32, output_dtype: $dtype}}
      - {op: Gather, inputs: [_, expert]}
      - {op: MatMul, inputs: [X, _]}

  # Sampling
  - {name: probabilities, op: Softmax, inputs: [{shape: [2, 151936], data: {normal: [0, 3], special: [-.inf], special_share: 0.1}}]}
  - {name: top-k, op: TopK, inputs: [{shape: [2, 151936], data: {normal: [0, 3]}}, {values: [50]}]}
  - name: top-k-sizes
    description: Sampling takes a few, sparse attention thousands, and a nucleus sorts the whole row.
    op: TopK
    pairwise: true
    matrix: {rows: [1, 9], size: [{n: 32000, k: 1}, {n: 32000, k: 32000}, {n: 16385, k: 2048}, {n: 65536, k: 300}, {n: 262144, k: 20}]}
    inputs: [{shape: [rows, n], data: {normal: [0, 3]}}, {values: [$k]}]
