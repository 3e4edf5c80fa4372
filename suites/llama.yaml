suite: llama
description: The layers of Llama 3 8B, in prefill and in decode.
include: shapes/llama.yaml
tests:
  - name: projection
    description: Only the smallest weights are constant, since a runtime holds several copies of those.
    op: MatMul
    shapes: llama-projections
    matrix: {phase: [{label: prefill, tokens: 256}, {label: decode, tokens: 1}]}
    inputs: {A: [1, tokens, k], B: {shape: [k, n], constant: $n == 1024}}

  - name: logits
    description: An eighth of the vocabulary of 128,256, as each of eight devices holds it.
    op: MatMul
    inputs: [[1, 1, 4096], [4096, 16032]]

  - name: dequantise
    description: 4-bit weights with a scale for each block.
    op: DequantizeLinear
    matrix: {block: [32, 128]}
    inputs:
      x: {shape: [4096, 1024], dtype: int4}
      x_scale: {shape: [4096 // block, 1024], dtype: $dtype}
    attrs: {axis: 0, block_size: $block}

  - name: rmsnorm
    op: RMSNormalization
    shapes: llama-phases
    inputs: [&states [1, tokens, 4096], {shape: [4096], constant: true}]

  - name: rotary
    op: RotaryEmbedding
    shapes: llama-phases
    matrix: {heads: [32, 8]}
    inputs: [[1, heads, tokens, 128], &table {shape: [8192, 64], constant: true}, *table, [1, tokens]]

  - name: attention-prefill
    op: Attention
    matrix: {tokens: [256, 1024]}
    inputs: {Q: [1, 32, tokens, 128], K: [1, 8, tokens, 128], V: [1, 8, tokens, 128]}
    attrs: {is_causal: 1}

  - name: attention-decode
    description: One token, or a chunk of them, joins a growing cache.
    op: Attention
    shapes: [{tokens: 1, past: [255, 2048]}, {tokens: 64, past: 1000}]
    inputs:
      Q: [1, 32, tokens, 128]
      K: [1, 8, tokens, 128]
      V: [1, 8, tokens, 128]
      past_key: [1, 8, past, 128]
      past_value: [1, 8, past, 128]
    attrs: {is_causal: 1}
    outputs: [present_key, present_value]

  - name: attention-decode-padded
    description: A batch of sequences in a cache of fixed size.
    op: Attention
    inputs:
      Q: [3, 32, 1, 128]
      K: [3, 8, 2048, 128]
      V: [3, 8, 2048, 128]
      nonpad_kv_seqlen: {values: [2048, 17, 1301]}
    attrs: {is_causal: 1}

  - {name: gate, op: Sigmoid, shapes: llama-phases, inputs: [&wide [1, tokens, 14336]]}
  - {name: gated, op: Mul, shapes: llama-phases, inputs: [*wide, *wide]}
  - {name: residual, op: Add, shapes: llama-phases, inputs: [*states, *states]}
  - {name: sampling, op: Softmax, inputs: [[1, 128256]]}
