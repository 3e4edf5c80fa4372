# A library picks its kernel by type, sizes, options and layout together, so a fault often needs two or three of them.
# Here any two meet. Where `shapes` lists the types, they meet in each type.
suite: conformance
defaults: {pairwise: true, dtype: [float32, float16, bfloat16]}
shape_sets:
  each_float: [{dtype: [float32, float16, bfloat16]}]
tests:
  - name: pairs-matmul
    op: MatMul
    shapes: each_float
    matrix:
      m: [1, 2, 3, 4, 8, 16, 33, 64, 136]
      k: [1, 4, 24, 32, 65, 192, 256, 1000, 4104]
      n: [1, 2, 8, 17, 32, 100, 128, 264, 512]
      batch:
        - {label: plain, before_a: [], before_b: []}
        - {label: both_batched, before_a: [2], before_b: [2]}
        - {label: a_batched, before_a: [3], before_b: []}
        - {label: b_batched, before_a: [1], before_b: [3]}
        - {label: shared_heads, before_a: [2, 2], before_b: [2, 1]}
      a: &matrices [null, transposed, pitched, misaligned]
      b: *matrices
      constant: [false, true]
    where: (m * k + k * n + m * n) * (1 + len(before_a) + len(before_b)) < 150000
    inputs: {A: {shape: "before_a + [m, k]", layout: $a}, B: {shape: "before_b + [k, n]", layout: $b, constant: $constant}}

  - name: pairs-gemm
    op: Gemm
    shapes: each_float
    matrix:
      m: [1, 2, 9, 64]
      k: [1, 16, 77, 512]
      n: [1, 8, 33, 128]
      ta: [0, 1]
      tb: [0, 1]
      bias: [{label: no_c, c: null}, {label: row, c: [n]}, {label: column, c: [m, 1]}, {label: whole, c: [m, n]}, {label: scalar, c: []}]
      factors: [{alpha: 1.0, beta: 1.0}, {alpha: 0.5, beta: 1.0}, {alpha: 1.0, beta: -2.0}, {alpha: 1.5, beta: 0.0}]
      layout: *matrices
    layout: $layout
    inputs: ["[k, m] if $ta else [m, k]", "[n, k] if $tb else [k, n]", $c]
    attrs: {transA: $ta, transB: $tb, alpha: $alpha, beta: $beta}

  - name: pairs-matmulinteger
    op: MatMulInteger
    dtype: [int8, uint8]
    matrix:
      m: [1, 2, 4, 17, 64]
      k: [3, 16, 36, 130, 1024]
      n: [1, 8, 16, 33, 128]
      before: [[], [2]]
      zeros: [{label: no_zeros, za: null, zb: null}, {label: scalar_zeros, za: [], zb: []}, {label: column_zeros, za: [], zb: [n]}]
      layout: [null, transposed]
      constant: [false, true]
    inputs: ["before + [m, k]", {shape: [k, n], dtype: $dtype, layout: $layout, constant: $constant}, $za, $zb]

  - name: pairs-nbits
    op: com.microsoft.MatMulNBits
    dtype: [float32, float16]
    matrix:
      bits: [4, 8]
      block: [16, 32, 64, 128, 256]
      m: [1, 2, 5, 33]
      k: [32, 96, 200, 256, 576]
      n: [1, 4, 9, 32]
      zeros: [{label: no_zeros, z: null}, {label: zeros, z: {shape: [n, ((k + block - 1) // block * bits + 7) // 8], dtype: uint8, constant: true}}]
      bias: [{label: no_bias, b: null}, {label: bias, b: [n]}]
    inputs:
      A: [m, k]
      B: {shape: [n, (k + block - 1) // block, block * bits // 8], constant: true}
      scales: {shape: [n, (k + block - 1) // block], constant: true}
      zero_points: $z
      bias: $b
    attrs: {K: $k, N: $n, bits: $bits, block_size: $block}

  - name: pairs-conv
    op: Conv
    shapes: each_float
    matrix:
      channels: &channels
        - {c: 1, f: 1, g: 1}
        - {c: 3, f: 16, g: 1}
        - {c: 8, f: 3, g: 1}
        - {c: 16, f: 32, g: 1}
        - {c: 20, f: 33, g: 1}
        - {c: 64, f: 64, g: 2}
        - {c: 12, f: 6, g: 3}
        - {c: 5, f: 5, g: 5}
        - {c: 32, f: 32, g: 32}
        - {c: 4, f: 8, g: 4}
      k: [[1, 1], [2, 2], [3, 3], [4, 4], [5, 5], [7, 7], [1, 3], [5, 1]]
      s: [[1, 1], [2, 2], [3, 3], [1, 2]]
      d: [[1, 1], [2, 2], [3, 1]]
      padding: &paddings
        - {label: unpadded, p: [0, 0, 0, 0]}
        - {label: centred, p: ["$k[0] // 2", "$k[1] // 2", "$k[0] // 2", "$k[1] // 2"]}
        - {label: padded_after, p: [0, 0, 1, 1]}
        - {label: padded_before, p: [1, 2, 0, 0]}
        - {label: padded_wide, p: [3, 3, 3, 3]}
      image: [[1, 1], [7, 7], [8, 16], [13, 10], [1, 35], [18, 2]]
      n: [1, 2]
      bias: &biases [{label: no_bias, b: null}, {label: bias, b: [f]}]
      layout: &images [null, channels_last, sliced]
      constant: [false, true]
    where:
      - image[0] + p[0] + p[2] > d[0] * (k[0] - 1)
      - image[1] + p[1] + p[3] > d[1] * (k[1] - 1)
    inputs: [{shape: "[n, c] + image", layout: $layout}, {shape: "[f, c // g] + k", constant: $constant}, $b]
    attrs: {group: $g, strides: $s, dilations: $d, pads: $p}

  - name: pairs-conv-ranks
    op: Conv
    shapes: [{rank: 1, image: [[19]]}, {rank: 3, image: [[5, 6, 7]]}]
    matrix:
      channels: *channels
      k: [1, 2, 3]
      s: [1, 2]
      d: [1, 2]
      p: [0, 1, 2]
      n: [1, 2]
      bias: *biases
      layout: *images
    inputs: [{shape: "[n, c] + image", layout: $layout}, "[f, c // g, k] if $rank == 1 else [f, c // g, k, k, k]", $b]
    attrs:
      group: $g
      strides: "[$s] if rank == 1 else [s, s, s]"
      dilations: "[$d] if rank == 1 else [d, d, d]"
      pads: "[$p, p] if rank == 1 else [p, p, p, p, p, p]"

  - name: pairs-convtranspose
    op: ConvTranspose
    shapes: each_float
    matrix:
      channels: [{c: 1, f: 1, g: 1}, {c: 16, f: 3, g: 1}, {c: 8, f: 20, g: 1}, {c: 12, f: 6, g: 3}, {c: 8, f: 8, g: 8}]
      window: [{k: 1, s: 1}, {k: 1, s: 2}, {k: 2, s: 2}, {k: 3, s: 1}, {k: 3, s: 2}, {k: 4, s: 2}, {k: 2, s: 3}]
      d: [1, 2]
      p: [0, 1]
      extra: [0, 1]
      image: [[1, 1], [4, 4], [3, 9]]
      n: [1, 2]
      bias: *biases
      layout: *images
    where: [extra < s, "s * (image[0] - 1) + d * (k - 1) + extra >= 2 * p"]
    inputs: [{shape: "[n, c] + image", layout: $layout}, [c, f // g, k, k], $b]
    attrs: {group: $g, strides: [$s, $s], dilations: [$d, $d], pads: [$p, $p, $p, $p], output_padding: [$extra, $extra]}

  - name: pairs-pools
    op: $op
    shapes:
      use:
        - {label: MaxPool, op: MaxPool, with: &window {kernel_shape: $k, strides: $s, dilations: $d, pads: $p, ceil_mode: $ceil}}
        - {label: AveragePool, op: AveragePool, with: *window}
        - {label: AveragePool-counting, op: AveragePool, with: {<<: *window, count_include_pad: 1}}
    matrix:
      k: [[1, 1], [2, 2], [3, 3], [5, 5], [7, 7], [1, 3], [4, 2]]
      s: [[1, 1], [2, 2], [3, 3], [1, 2]]
      d: [[1, 1], [2, 2]]
      padding: *paddings
      ceil: [0, 1]
      image: [[2, 2], [7, 7], [8, 16], [13, 10], [1, 35]]
      planes: [[1, 1], [2, 3], [1, 16], [2, 20]]
      layout: *images
    where:
      - image[0] + p[0] + p[2] > d[0] * (k[0] - 1)
      - image[1] + p[1] + p[3] > d[1] * (k[1] - 1)
      - max(p[0], p[2]) < k[0] and max(p[1], p[3]) < k[1]
    inputs: [{shape: planes + image, layout: $layout}]
    attrs: $with

  - name: pairs-attention
    op: Attention
    shapes: each_float
    matrix:
      d: [16, 32, 40, 64, 80, 96, 128, 192, 256]
      q: [1, 2, 4, 8, 17, 66]
      kv: [1, 7, 32, 66, 128, 260]
      heads: [{h: 1, g: 1}, {h: 3, g: 3}, {h: 4, g: 2}, {h: 4, g: 1}, {h: 7, g: 1}, {h: 16, g: 1}]
      n: [1, 2]
      causal: [0, 1]
      mask:
        - {label: no_mask, m: null}
        - {label: bool_mask, m: {shape: [n, 1, q, kv], dtype: bool}}
        - {label: added_mask, m: [1, h, q, kv]}
      scores: [{label: plain, scale: null, cap: null}, {label: scaled, scale: 0.3, cap: null}, {label: capped, scale: null, cap: 2.0}]
      layout: [null, permuted, sliced]
    where:
      - n * (h * q * (kv + d) + g * kv * d) < (300000 if dtype == 'bfloat16' else 12000)
      - dtype != 'float32' or d in [16, 40, 64, 128]
    inputs: {Q: {shape: [n, h, q, d], layout: $layout}, K: &keys {shape: [n, g, kv, d], layout: $layout}, V: *keys, attn_mask: $m}
    attrs: {is_causal: $causal, scale: $scale, softcap: $cap}

  - name: pairs-attention-views
    description: Each operand lies in its own way, and a mask may be wider in type than the rest.
    op: Attention
    dtype: [float16, bfloat16]
    matrix:
      query: [null, permuted, transposed, misaligned]
      key: &shared [null, permuted, transposed, broadcast]
      value: *shared
      mask:
        - {label: no_mask, m: null}
        - {label: bool_mask, m: {shape: [2, 2, q, kv], dtype: bool, layout: broadcast}}
        - {label: transposed_mask, m: {shape: [q, kv], layout: transposed}}
        - {label: pitched_mask, m: {shape: [2, 1, q, kv], layout: pitched}}
        - {label: float32_mask, m: {shape: [q, kv], dtype: float32}}
      tokens: [{q: 1, kv: 65}, {q: 33, kv: 33}, {q: 8, kv: 16}]
    inputs: {Q: {shape: [2, 2, q, 16], layout: $query}, K: {shape: [2, 2, kv, 16], layout: $key}, V: {shape: [2, 2, kv, 16], layout: $value}, attn_mask: $m}

  - name: pairs-attention-cache
    description: Sequences of unequal length, windows, and values of another size than the keys.
    op: Attention
    opset: 25
    dtype: [float16, bfloat16]
    matrix:
      head: [{d: 64, dv: 64}, {d: 128, dv: 128}, {d: 192, dv: 128}, {d: 32, dv: 64}]
      q: [1, 3, 16]
      lengths: [[16, 16], [64, 17], [33, 128], [129, 97]]
      window: [-1, 1, 16, 63, 200]
      h: [1, 4]
      causal: [0, 1]
    inputs: {Q: [2, h, q, d], K: [2, 1, "max(lengths)", d], V: [2, 1, "max(lengths)", dv], nonpad_kv_seqlen: {values: $lengths}}
    attrs: {is_causal: $causal, left_window_size: $window}

  - name: pairs-rotary
    op: RotaryEmbedding
    matrix:
      head: [{d: 8, r: 8}, {d: 64, r: 64}, {d: 80, r: 20}, {d: 96, r: 96}, {d: 128, r: 64}, {d: 256, r: 256}]
      h: [1, 3, 8]
      t: [1, 2, 17]
      n: [1, 2]
      interleaved: [0, 1]
      layout: [null, permuted, sliced]
    inputs: [{shape: [n, h, t, d], layout: $layout}, [40, r // 2], [40, r // 2], [n, t]]
    attrs: {interleaved: $interleaved, rotary_embedding_dim: $r}

  - name: pairs-rows
    description: Kernels for a row are picked by how many warps, vectors or blocks it fills.
    op: $op
    shapes:
      use:
        - {label: LayerNorm, op: LayerNormalization, others: [[n], [n]]}
        - {label: RMSNorm, op: RMSNormalization, others: [[n]]}
        - {label: Softmax, op: Softmax, others: []}
        - {label: LogSoftmax, op: LogSoftmax, others: []}
    matrix:
      n: [6, 32, 100, 384, 1024, 1027, 2560, 4096, 9000]
      rows: [[1], [5], [2, 4]]
      layout: [null, pitched, misaligned, transposed]
    layout: $layout
    inputs: "[$rows + [n]] + others"

  - name: pairs-image-norms
    op: $op
    shapes:
      use:
        - {label: BatchNorm, op: BatchNormalization, others: [[c], [c], [c], [c]], with: {}}
        - {label: InstanceNorm, op: InstanceNormalization, others: [[c], [c]], with: {}}
        - {label: GroupNorm, op: GroupNormalization, others: [[c], [c]], with: {num_groups: $g}}
    matrix:
      channels: [{c: 3, g: 1}, {c: 6, g: 2}, {c: 32, g: 32}, {c: 80, g: 8}]
      pixels: [[9], [1, 4], [8, 8], [5, 7], [2, 3, 4]]
      n: [1, 3]
      layout: [null, channels_last, transposed]
    layout: $layout
    inputs: "[[$n, c] + pixels] + others"
    attrs: $with

  - name: pairs-resize
    op: Resize
    matrix:
      mode: [nearest, linear, cubic]
      transform: [half_pixel, align_corners, asymmetric, pytorch_half_pixel]
      size: [[1, 1], [3, 4], [6, 16], [12, 16], [17, 5], [40, 33]]
      planes: [[1, 1], [2, 3], [1, 16]]
      layout: *images
    where: size[0] < 20 or planes[1] < 16
    inputs: {X: {shape: "planes + [6, 8]", layout: $layout}, sizes: {values: $planes + size}}
    attrs: {mode: $mode, coordinate_transformation_mode: $transform}
