# Operators on bits, and on tokens.
suite: conformance

tests:
  - name: bitcast
    op: BitCast
    matrix:
      types:
        - {source: float32, to: int32}
        - {source: uint32, to: float32}
        - {source: float16, to: bfloat16}
        - {source: bfloat16, to: uint16}
        - {source: float64, to: int64}
        - {source: int8, to: uint8}
        - {source: bool, to: uint8}
      view: [null, strided]
    layout: $view
    inputs: [{shape: [3, 37], dtype: $source, data: {special: true}}]
    attrs: {to: $to}

  - name: pack
    description: Codes that span words, and rows that end within one.
    op: Pack
    matrix:
      code: &codes
        - {label: bits1, bits: 1, radix: null, group: null, width: 37}
        - {label: bits3, bits: 3, radix: null, group: null, width: 111}
        - {label: bits4, bits: 4, radix: null, group: null, width: 148}
        - {label: bits8, bits: 8, radix: null, group: null, width: 296}
        - {label: ternary, bits: null, radix: 3, group: 5, width: 64}
        - {label: wide, bits: null, radix: 7, group: 13, width: 111}
      word: &words [{label: bytes, word: uint8, w: 8}, {label: words, word: uint32, w: 32}]
      axis: [-1, 0]
    inputs: [[37 if axis == 0 else 3, 3 if axis == 0 else 37]]
    attrs: {bits: $bits, radix: $radix, group_size: $group, axis: $axis, output_type: $word}

  - name: unpack
    description: "`width` is the bits that 37 codes take."
    op: Unpack
    matrix: {code: *codes, word: *words, axis: [-1, 0]}
    inputs:
      - {shape: [(width + w - 1) // w if axis == 0 else 3, 3 if axis == 0 else (width + w - 1) // w], dtype: $word}
      - {values: 37}
    attrs: {bits: $bits, radix: $radix, group_size: $group, axis: $axis}

  - name: dequantizepacked
    op: DequantizePacked
    shapes:
      - {label: q4_0, format: "gguf:q4_0", n: 32, size: 18}
      - {label: q4_1, format: "gguf:q4_1", n: 32, size: 20}
      - {label: q5_0, format: "gguf:q5_0", n: 32, size: 22}
      - {label: q5_1, format: "gguf:q5_1", n: 32, size: 24}
      - {label: q8_0, format: "gguf:q8_0", n: 32, size: 34}
      - {label: q8_1, format: "gguf:q8_1", n: 32, size: 36}
      - {label: iq4_nl, format: "gguf:iq4_nl", n: 32, size: 18}
      - {label: mxfp4, format: "gguf:mxfp4", n: 32, size: 17}
      - {label: nvfp4, format: "gguf:nvfp4", n: 64, size: 36}
      - {label: q2_0, format: "gguf:q2_0", n: 64, size: 18}
      - {label: q1_0, format: "gguf:q1_0", n: 128, size: 18}
      - {label: q2_k, format: "gguf:q2_k", n: 256, size: 84}
      - {label: q3_k, format: "gguf:q3_k", n: 256, size: 110}
      - {label: q4_k, format: "gguf:q4_k", n: 256, size: 144}
      - {label: q5_k, format: "gguf:q5_k", n: 256, size: 176}
      - {label: q6_k, format: "gguf:q6_k", n: 256, size: 210}
      - {label: q8_k, format: "gguf:q8_k", n: 256, size: 292}
      - {label: tq1_0, format: "gguf:tq1_0", n: 256, size: 54}
      - {label: tq2_0, format: "gguf:tq2_0", n: 256, size: 66}
      - {label: iq1_s, format: "gguf:iq1_s", n: 256, size: 50}
      - {label: iq1_m, format: "gguf:iq1_m", n: 256, size: 56}
      - {label: iq2_xxs, format: "gguf:iq2_xxs", n: 256, size: 66}
      - {label: iq2_xs, format: "gguf:iq2_xs", n: 256, size: 74}
      - {label: iq2_s, format: "gguf:iq2_s", n: 256, size: 82}
      - {label: iq3_xxs, format: "gguf:iq3_xxs", n: 256, size: 98}
      - {label: iq3_s, format: "gguf:iq3_s", n: 256, size: 110}
      - {label: iq4_xs, format: "gguf:iq4_xs", n: 256, size: 136}
    inputs: [[4 * size]]
    attrs: {format: $format, shape: [2, $n * 2]}

  - name: dequantizepacked-types
    op: DequantizePacked
    matrix: {to: [float16, bfloat16, float64]}
    inputs: [[60]]
    attrs: {format: "gguf:q4_1", shape: [3, 32], output_dtype: $to}

  - name: tfidfvectorizer
    op: TfIdfVectorizer
    dtype: [int64, int32]
    matrix:
      mode: [TF, IDF, TFIDF]
      grams: [{label: all, least: 1, most: 3, skip: 0}, {label: skipping, least: 2, most: 2, skip: 2}]
      order: [{label: in_order, places: [0, 1, 2, 3, 4, 5]}, {label: shuffled, places: [3, 0, 5, 1, 2, 4]}]
    inputs: [[3, 41]]
    attrs:
      mode: $mode
      pool_int64s: [2, 7, 2, 5, 5, 5, 7, 2, 2, 5, 7]
      ngram_counts: [0, 2, 8]
      ngram_indexes: $places
      weights: [0.5, 1.5, 2, 0.25, 3, 0.75]
      min_gram_length: $least
      max_gram_length: $most
      max_skip_count: $skip
