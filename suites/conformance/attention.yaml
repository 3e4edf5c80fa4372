suite: conformance
tests:
  - name: attention-sizes
    description: Token counts and head sizes around the blocks of flash kernels.
    op: Attention
    dtype: [float32, float16]
    shapes:
      - {q: [1, 2, 17, 65], kv: 33, d: 16}
      - {q: [1, 5], kv: [1, 2, 31, 64, 129, 521], d: 8}
      - {q: 7, kv: 9, d: [1, 3, 40, 64, 128]}
    matrix: {causal: [0, 1]}
    where: dtype == 'float32' or causal
    inputs: {Q: [1, 2, q, d], K: [1, 2, kv, d], V: [1, 2, kv, d]}
    attrs: {is_causal: $causal}

  - name: attention-heads
    description: Neighbouring query heads share a key head.
    op: Attention
    dtype: [float32, float16, float64, bfloat16]
    pairwise: true
    matrix:
      heads: &heads [{h: 3, g: 3}, {h: 6, g: 2}, {h: 4, g: 1}]
      dv: [8, 5]
    inputs: {Q: [2, h, 5, 8], K: [2, g, 7, 8], V: [2, g, 7, dv]}

  - name: attention-3d
    op: Attention
    opset: $opset
    dtype: [float32, float16]
    pairwise: true
    matrix: {opset: [23, 24], heads: *heads, dv: [8, 5], causal: [0, 1]}
    where: opset == 24 or dv == 8
    inputs: {Q: [2, 5, h * 8], K: [2, 7, g * 8], V: [2, 7, g * dv]}
    attrs: {q_num_heads: $h, kv_num_heads: $g, is_causal: $causal}

  - name: attention-masks
    description: A row with every key masked gives zeros.
    op: Attention
    dtype: [float32, float16]
    pairwise: true
    matrix:
      mask: [[5, 9], [4, 5, 9], [2, 1, 5, 9], [1, 4, 5, 9], [2, 4, 5, 9], [2, 1, 1, 9]]
      kind:
        - {label: bool, type: bool, values: null}
        - {label: mostly_false, type: bool, values: {choice: [0, 0, 0, 1], special: [1], special_share: 0.1}}
        - {label: added, type: $dtype, values: null}
        - {label: neg_inf, type: $dtype, values: {uniform: [-1, 1], special: [-.inf], special_share: 0.7}}
      causal: [0, 1]
    where: causal == 0 or len(mask) != 4
    inputs:
      Q: [2, 4, 5, 8]
      K: [2, 2, 9, 8]
      V: [2, 2, 9, 8]
      attn_mask: {shape: $mask, dtype: $type, data: $values}
    attrs: {is_causal: $causal}

  - name: attention-cache
    description: The causal frontier starts after the past.
    op: Attention
    dtype: [float32, float16]
    pairwise: true
    matrix:
      step: [{q: 1, new: 1}, {q: 4, new: 4}, {q: 1, new: 3}, {q: 3, new: 5}]
      past: [0, 1, 37]
      causal: [0, 1]
    inputs:
      Q: [2, 4, q, 8]
      K: [2, 2, new, 8]
      V: [2, 2, new, 6]
      past_key: [2, 2, past, 8]
      past_value: [2, 2, past, 6]
    attrs: {is_causal: $causal}
    outputs: [present_key, present_value]

  - name: attention-cache-3d
    description: The cache is 4-D even when the inputs are not.
    op: Attention
    matrix: {heads: *heads, q: [1, 3]}
    inputs:
      Q: [2, q, h * 8]
      K: [2, q, g * 8]
      V: [2, q, g * 8]
      attn_mask: [q, 6 + q]
      past_key: [2, g, 6, 8]
      past_value: [2, g, 6, 8]
    attrs: {q_num_heads: $h, kv_num_heads: $g, is_causal: 1}
    outputs: [present_key, present_value]

  - name: attention-padded-cache
    description: The causal frontier ends at each sample's last valid key, and the mask may stop there too.
    op: Attention
    dtype: [float32, float16]
    pairwise: true
    matrix: {q: [1, 4], valid: [[12, 12], [9, 5], [2, 0]], causal: [0, 1], masked: [0, 12, 16]}
    inputs:
      Q: [2, 4, q, 8]
      K: [2, 2, 16, 8]
      V: [2, 2, 16, 8]
      attn_mask: "[$q, $masked] if $masked else null"
      nonpad_kv_seqlen: {values: $valid}
    where: dtype == 'float32' or masked == 0
    attrs: {is_causal: $causal}

  - name: attention-scores
    description: Each stage of the scores. The cap comes before the mask.
    op: Attention
    dtype: [float32, float16]
    pairwise: true
    matrix: {mode: [0, 1, 2, 3], softcap: [0.0, 1.5], causal: [0, 1]}
    inputs: {Q: [2, 2, 5, 8], K: [2, 2, 7, 8], V: [2, 2, 7, 8], attn_mask: [5, 7]}
    attrs: {qk_matmul_output_mode: $mode, softcap: $softcap, is_causal: $causal}
    outputs: [qk_matmul_output]

  - name: attention-logits
    description: Scores that overflow unless the largest is subtracted first.
    op: Attention
    dtype: [float32, float16]
    pairwise: true
    matrix:
      values: [{label: wide, normal: [0, 4]}, {label: offset, normal: [3, 0.5]}]
      scale: [null, 0.01, 1.0]
      softcap: [0.0, 30.0]
    where: dtype == 'float32' or scale != 1.0
    inputs: {Q: [1, 2, 9, 16], K: [1, 2, 70, 16], V: {shape: [1, 2, 70, 16], data: uniform}}
    data: $values
    attrs: {scale: $scale, softcap: $softcap}

  - name: attention-softmax-precision
    op: Attention
    dtype: [float32, float16]
    matrix: {precision: [float16, float32, float64]}
    inputs: {Q: [1, 2, 5, 8], K: [1, 2, 33, 8], V: [1, 2, 33, 8]}
    attrs: {softmax_precision: $precision}

  - name: rotary-positions
    op: RotaryEmbedding
    dtype: [float32, float16]
    pairwise: true
    matrix:
      head: [{d: 2, r: 0}, {d: 16, r: 0}, {d: 34, r: 0}, {d: 128, r: 0}, {d: 16, r: 6}, {d: 80, r: 32}]
      interleaved: [0, 1]
      rank: [3, 4]
    inputs:
      X: "[2, 3, 5, d] if rank == 4 else [2, 5, 3 * d]"
      cos_cache: &table {shape: [23, (r if r else d) // 2], constant: true}
      sin_cache: *table
      position_ids: [2, 5]
    attrs: {interleaved: $interleaved, rotary_embedding_dim: $r, num_heads: 3 if $rank == 3 else null}

  - name: rotary-packed
    description: Sequences that are packed into one repeat their positions, so there may be more tokens than rows.
    op: RotaryEmbedding
    inputs: [[1, 2, 12, 8], [5, 4], [5, 4], [1, 12]]

  - name: rotary-per-token
    description: Without positions, the tables have a row for each token.
    op: RotaryEmbedding
    dtype: [float32, float16, bfloat16]
    pairwise: true
    matrix: {tokens: [1, 7], r: [12, 18], interleaved: [0, 1]}
    inputs: [[2, 3, tokens, 18], [2, tokens, r // 2], [2, tokens, r // 2]]
    attrs: {interleaved: $interleaved, rotary_embedding_dim: $r}
