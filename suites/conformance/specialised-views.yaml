# The layers of recurrent.yaml, signals.yaml, detection.yaml and their like, on inputs that are not row-major.
suite: conformance
tests:
  - name: specialised-strided
    op: $op
    dtype: [float32, float16, bfloat16, float64]
    matrix:
      use: &uses
        - {label: RNN, op: RNN, in: [[2, 3, 5], [1, 4, 5], [1, 4, 4], [1, 8], &lengths [3], &h [1, 3, 4]], with: &size {hidden_size: 4}}
        - {label: GRU, op: GRU, in: [[2, 3, 5], [1, 12, 5], [1, 12, 4], [1, 24], *lengths, *h], with: *size}
        - {label: LSTM, op: LSTM, in: [[2, 3, 5], [1, 16, 5], [1, 16, 4], [1, 32], *lengths, *h, *h, [1, 12]], with: *size}
        - {label: SwiGLU, op: SwiGLU, in: [&x [3, 5, 8], *x], with: {}}
        - {label: GeGLU, op: GeGLU, in: [*x, *x], with: {}}
        - {label: GroupedMatMul, op: GroupedMatMul, in: [[5, 8], [3, 8, 6], [5, 2], [3, 6]], with: {}}
        - {label: CausalConv, op: CausalConvWithState, in: [[3, 5, 7], [5, 1, 4], [5], [3, 5, 3]], with: {activation: silu}}
        - label: LinearAttention
          op: LinearAttention
          in: [[2, 3, 8], [2, 3, 8], [2, 3, 6], [2, 2, 4, 3], [2, 3, 2], [2, 3, 2]]
          with: {q_num_heads: 2, kv_num_heads: 2}
        - label: LinearAttention-linear
          op: LinearAttention
          in: [[1, 3, 4], [1, 3, 4], [1, 3, 4]]
          with: {q_num_heads: 1, kv_num_heads: 1, update_rule: linear, scale: 2.0}
        - {label: DFT, op: DFT, in: [[3, 8, 2]], with: {}}
        - {label: STFT, op: STFT, in: [[2, 20, 1], {values: 4}, [8]], with: {}}
        - {label: RoiAlign, op: RoiAlign, in: [[3, 2, 6, 7], [3, 4], [3]], with: {output_height: 2, output_width: 2}}
        - {label: MaxRoiPool, op: MaxRoiPool, in: [[2, 3, 6, 7], [3, 5]], with: {pooled_shape: [2, 2]}}
        - {label: DeformConv, op: DeformConv, in: [[1, 3, 4, 5], [4, 3, 2, 2], [1, 8, 3, 4], [4], [1, 4, 3, 4]], with: {}}
        - {label: AffineGrid, op: AffineGrid, in: [[2, 2, 3], {values: [2, 1, 4, 5]}], with: {}}
        - {label: Upsample, op: Upsample, in: [[1, 2, 3, 5], {values: [1, 1, 2, 2]}], with: {}}
        - {label: Scatter, op: Scatter, in: [[5, 7], [2, 7], [2, 7]], with: {}}
        - {label: CumProd, op: CumProd, in: [*x, {values: 1}], with: {}}
        - {label: LogCumSumExp, op: LogCumSumExp, in: [*x], with: {}}
        - {label: Det, op: Det, in: [[3, 4, 4]], with: {}}
        - {label: Expm1, op: Expm1, in: [*x], with: {}}
        - {label: Log1p, op: Log1p, in: [*x], with: {}}
    layout: strided
    inputs: $in
    attrs: $with

  - name: specialised-views
    op: $op
    matrix: {use: *uses, view: [transposed, pitched]}
    layout: $view
    inputs: $in
    attrs: $with

  - name: specialised-integer-views
    op: $op
    matrix:
      use:
        - {label: Pack, op: Pack, in: [*x], with: {bits: 3}}
        - {label: Unpack, op: Unpack, in: [*x, {values: 16}], with: {bits: 4}}
        - {label: DequantizePacked, op: DequantizePacked, in: [[36]], with: {format: "gguf:q4_0", shape: [64]}}
        - label: TfIdfVectorizer
          op: TfIdfVectorizer
          in: [[3, 17]]
          with:
            {mode: TF, pool_int64s: [2, 5], ngram_counts: [0], ngram_indexes: [0, 1], min_gram_length: 1,
             max_gram_length: 1, max_skip_count: 0}
      view: [strided, pitched]
    layout: $view
    inputs: $in
    attrs: $with
