suite: conformance
tests:
  - name: ms-gelus
    description: ONNX Runtime's fused operators, in the domain com.microsoft. Lengths lie around vector widths.
    op: $op
    dtype: [float32, float16]
    pairwise: true
    matrix:
      op: [{label: Gelu, op: com.microsoft.Gelu}, {label: Fast, op: com.microsoft.FastGelu}, {label: Quick, op: com.microsoft.QuickGelu}]
      n: &lengths [3, 16, 33, 1031]
    inputs: [[3, n]]

  - name: ms-biased-gelus
    op: $op
    dtype: [float32, float16]
    pairwise: true
    matrix: {op: [{label: Bias, op: com.microsoft.BiasGelu}, {label: Fast, op: com.microsoft.FastGelu}], n: *lengths}
    inputs: [[2, 3, n], [n]]

  - name: ms-fused-conv
    op: com.microsoft.FusedConv
    matrix:
      act:
        - {label: relu, name: Relu, with: null}
        - {label: sigmoid, name: Sigmoid, with: null}
        - {label: leaky, name: LeakyRelu, with: [0.1]}
        - {label: clip, name: Clip, with: [-1, 1.5]}
        - {label: hard, name: HardSigmoid, with: [0.3, 0.4]}
      group: [1, 3]
      sum: [{label: plain, z: null}, {label: sum, z: [3, 6, 5, 9]}]
    inputs: [[3, 3, 9, 9], [6, 3 // group, 3, 3], [6], $z]
    attrs: {group: $group, pads: [1, 1, 1, 1], strides: [2, 1], activation: $name, activation_params: $with}

  - name: ms-fused-gemm
    op: com.microsoft.FusedGemm
    matrix: {act: [{label: relu, name: Relu, slope: null}, {label: leaky, name: LeakyRelu, slope: 0.2}], k: [7, 257]}
    inputs: [[9, k], [17, k], [17]]
    attrs: {transB: 1, alpha: 0.3, beta: 1.5, activation: $name, activation_alpha: $slope}

  - name: ms-fused-matmul
    description: Every axis has one size, so a transposition that is ignored shows only in the values.
    op: com.microsoft.FusedMatMul
    matrix: {ta: [0, 1], tb: [0, 1], ba: [0, 1], bb: [0, 1]}
    inputs: [[9, 9, 9], [9, 9, 9]]
    attrs: {transA: $ta, transB: $tb, transBatchA: $ba, transBatchB: $bb, alpha: 0.3}

  - name: ms-simplified-norm
    op: SimplifiedLayerNormalization
    dtype: [float32, float16]
    matrix: {n: *lengths, epsilon: [1e-6, 0.1]}
    inputs: [[2, 3, n], [n]]
    attrs: {epsilon: $epsilon}

  - name: ms-skip-norm
    op: com.microsoft.SkipLayerNormalization
    dtype: [float32, float16]
    pairwise: true
    matrix: {n: [16, 33, 1031], batch: [1, 2], epsilon: [1e-12, 0.1]}
    inputs: [[2, 3, n], [batch, 3, n], [n], [n], [n]]
    attrs: {epsilon: $epsilon}
    outputs: [input_skip_bias_sum]

  - name: ms-skip-simplified-norm
    op: com.microsoft.SkipSimplifiedLayerNormalization
    dtype: [float32, float16]
    matrix: {n: [16, 33, 1031], bias: [{label: plain, b: null}, {label: bias, b: [n]}]}
    inputs: [[2, 3, n], [2, 3, n], [n], $b]
    attrs: {epsilon: 0.01}
    outputs: [input_skip_bias_sum]

  - name: ms-embed-norm
    op: com.microsoft.EmbedLayerNormalization
    matrix: {n: [16, 65], places: [{label: counted, p: null}, {label: given, p: [3, 7]}]}
    inputs: [[3, 7], [3, 7], [50, n], [12, n], [2, n], [n], [n], [3, 7], $p]
    attrs: {epsilon: 0.01}
    outputs: [mask_index, embedding_sum]

  - name: ms-attention
    description: A mask lists where sequences end, where they end and start, or every key or pair.
    op: com.microsoft.Attention
    matrix:
      mask:
        - {label: none, m: null}
        - {label: ends, m: [2]}
        - {label: ends_and_starts, m: [4]}
        - {label: keys, m: [2, 9]}
        - {label: pairs, m: [2, 9, 9]}
      unidirectional: [0, 1]
    inputs: [[2, 9, 20], [20, 72], [72], $m]
    attrs: {num_heads: 3, unidirectional: $unidirectional}

  - name: ms-attention-past
    op: com.microsoft.Attention
    matrix: {tokens: [1, 4]}
    inputs: [[2, tokens, 20], [20, 72], [72], [2, 6 + tokens], [2, 2, 3, 6, 8]]
    attrs: {num_heads: 3, unidirectional: 1, scale: 0.2}
    outputs: [present]

  - name: ms-attention-wider-values
    op: com.microsoft.Attention
    inputs: [[2, 9, 20], [20, 54], [54], null, null, [1, 2, 9, 9]]
    attrs: {num_heads: 2, qkv_hidden_sizes: [16, 16, 22]}

  - name: ms-multi-head
    op: com.microsoft.MultiHeadAttention
    dtype: [float32, float16]
    matrix:
      keys: [5, 67]
      mask: [{label: none, m: null}, {label: ends, m: [2]}, {label: keys, m: [2, keys]}]
    inputs: [[2, 7, 24], [2, keys, 24], [2, keys, 33], [81], $m]
    attrs: {num_heads: 3}

  - name: ms-multi-head-by-head
    description: Keys and values that come by head, as a decoder keeps its encoder's.
    op: com.microsoft.MultiHeadAttention
    inputs: [[2, 7, 24], [2, 3, 9, 8], [2, 3, 9, 8], [72]]
    attrs: {num_heads: 3}

  - name: ms-multi-head-past
    op: com.microsoft.MultiHeadAttention
    matrix: {tokens: [1, 4]}
    inputs: [&new [2, tokens, 24], *new, *new, null, null, [2, 1, tokens, 6 + tokens], [2, 3, 6, 8], [2, 3, 6, 8]]
    attrs: {num_heads: 3, unidirectional: 1}
    outputs: [present_key, present_value]

  - name: ms-rotary
    op: com.microsoft.RotaryEmbedding
    dtype: [float32, float16]
    pairwise: true
    matrix:
      interleaved: [0, 1]
      x: [[2, 5, 48], [2, 3, 5, 16]]
      positions: [[1], [2, 5]]
      part: [{label: whole, dim: null, heads: null, half: 8}, {label: partial, dim: 12, heads: 3, half: 6}]
    inputs: [$x, $positions, [20, half], [20, half]]
    attrs: {interleaved: $interleaved, rotary_embedding_dim: $dim, num_heads: $heads}

  - name: ms-rotary-odd
    op: com.microsoft.RotaryEmbedding
    dtype: [float32, float16]
    inputs: [[1, 5, 18], [1, 5], [9, 3], [9, 3]]

  - name: ms-group-query-prompt
    description: The second sequence is padded on the right.
    op: com.microsoft.GroupQueryAttention
    dtype: [float32, float16]
    pairwise: true
    matrix: {shared: [1, 2, 4], window: [null, 3], softcap: [null, 2]}
    where: shared == 2 or not softcap
    inputs: [[2, 9, 64], [2, 9, 16 * shared], [2, 9, 16 * shared], null, null, {values: [8, 5]}, {values: 9}]
    attrs: {num_heads: 4, kv_num_heads: $shared, local_window_size: $window, softcap: $softcap}
    outputs: &caches [present_key, present_value]

  - name: ms-group-query-lengths
    description: Prompts that end inside the second tile of 16, 32 or 64 tokens.
    op: com.microsoft.GroupQueryAttention
    dtype: [float32, float16]
    matrix: {t: [19, 37, 70]}
    inputs: [[1, t, 32], [1, t, 16], [1, t, 16], null, null, {values: [$t - 1]}, {values: $t}]
    attrs: {num_heads: 2, kv_num_heads: 1}
    outputs: *caches

  - name: ms-group-query-decode
    description: One token, packed, after a cache that is just full or has room to spare.
    op: com.microsoft.GroupQueryAttention
    matrix: {room: [11, 32], turns: [0, 1], interleaved: [0, 1]}
    where: turns or not interleaved
    inputs:
      query: [2, 1, 128]
      past_key: [2, 2, room, 16]
      past_value: [2, 2, room, 16]
      seqlens_k: {values: [11, 6]}
      total_sequence_length: {values: 12}
      cos_cache: [32, 8]
      sin_cache: [32, 8]
    attrs: {num_heads: 4, kv_num_heads: 2, do_rotary: $turns, rotary_interleaved: $interleaved}
    outputs: *caches

  - name: ms-group-query-chunk
    description: Several tokens after a cache, with a bias and a sink for each head.
    op: com.microsoft.GroupQueryAttention
    inputs:
      query: [1, 4, 128]
      past_key: [1, 2, 6, 16]
      past_value: [1, 2, 6, 16]
      seqlens_k: {values: [9]}
      total_sequence_length: {values: 10}
      attention_bias: [1, 4, 4, 10]
      head_sink: [4]
    attrs: {num_heads: 4, kv_num_heads: 2, scale: 0.2}
    outputs: *caches
