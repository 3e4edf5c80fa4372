suite: smoke
tests:
  - {name: rnn, op: RNN, inputs: [[3, 2, 7], [1, 5, 7], [1, 5, 5], [1, 10]], attrs: {hidden_size: 5}}
  - {name: gru, op: GRU, inputs: [[3, 2, 7], [1, 15, 7], [1, 15, 5], [1, 30]], attrs: {hidden_size: 5}}
  - {name: lstm, op: LSTM, inputs: [[3, 2, 7], [1, 20, 7], [1, 20, 5], [1, 40]], attrs: {hidden_size: 5}}

  - {name: swiglu, op: SwiGLU, inputs: [[3, 17], [3, 17]]}
  - {name: geglu, op: GeGLU, inputs: [[3, 17], [3, 17]]}
  - {name: groupedmatmul, op: GroupedMatMul, inputs: [[5, 19], [4, 19, 7], [5, 2]]}
  - {name: causalconv, op: CausalConvWithState, inputs: [[2, 3, 9], [3, 1, 4], [3], [2, 3, 3]]}
  - name: linearattention
    op: LinearAttention
    inputs: {query: [1, 3, 16], key: [1, 3, 16], value: [1, 3, 10], decay: [1, 3, 2], beta: [1, 3, 2]}
    attrs: {q_num_heads: 2, kv_num_heads: 2}

  - {name: dft, op: DFT, inputs: [[3, 16, 2]]}
  - {name: stft, op: STFT, inputs: [[2, 40, 1], {values: 8}, [16]]}
  - {name: hannwindow, op: HannWindow, inputs: [{values: 17}]}
  - {name: hammingwindow, op: HammingWindow, inputs: [{values: 17}]}
  - {name: blackmanwindow, op: BlackmanWindow, inputs: [{values: 17}]}
  - {name: mel, op: MelWeightMatrix, inputs: [{values: 8}, {values: 64}, {values: 8000}, {values: 0}, {values: 4000}]}

  - {name: roialign, op: RoiAlign, inputs: [[2, 3, 7, 9], [3, 4], [3]], attrs: {output_height: 2, output_width: 3}}
  - {name: maxroipool, op: MaxRoiPool, inputs: [[2, 3, 7, 9], [3, 5]], attrs: {pooled_shape: [2, 3]}}
  - name: nonmaxsuppression
    op: NonMaxSuppression
    inputs: [{values: [[[0, 0, 2, 2], [0, 1, 2, 3], [4, 4, 5, 5]]]}, {values: [[[0.5, 0.9, 0.7]]]}, {values: [3]}]
  - {name: deformconv, op: DeformConv, inputs: [[1, 3, 5, 6], [4, 3, 2, 2], [1, 8, 4, 5]]}
  - {name: affinegrid, op: AffineGrid, inputs: [[2, 2, 3], {values: [2, 1, 4, 5]}]}
  - {name: upsample, op: Upsample, inputs: [[1, 2, 3, 5], {values: [1, 1, 2, 2]}]}
  - {name: scatter, op: Scatter, inputs: [[5, 7], [2, 7], [2, 7]]}

  - {name: cumprod, op: CumProd, inputs: [[3, 17], {values: 1}]}
  - {name: logcumsumexp, op: LogCumSumExp, inputs: [[17, 3]]}
  - {name: det, op: Det, inputs: [[3, 5, 5]]}
  - {name: expm1, op: Expm1, inputs: [[3, 17]]}
  - {name: log1p, op: Log1p, inputs: [[3, 17]]}

  - {name: bitcast, op: BitCast, inputs: [[3, 17]], attrs: {to: int32}}
  - {name: pack, op: Pack, inputs: [[3, 17]], attrs: {bits: 3}}
  - {name: unpack, op: Unpack, inputs: [[3, 7], {values: 17}], attrs: {bits: 3}}
  - {name: dequantizepacked, op: DequantizePacked, inputs: [[36]], attrs: {format: "gguf:q4_0", shape: [2, 32]}}
  - name: tfidfvectorizer
    op: TfIdfVectorizer
    inputs: [[2, 17]]
    attrs:
      mode: TF
      pool_int64s: [2, 5, 2, 5]
      ngram_counts: [0, 2]
      ngram_indexes: [0, 1, 2]
      min_gram_length: 1
      max_gram_length: 2
      max_skip_count: 1
