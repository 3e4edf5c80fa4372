# Fourier transforms, windows and the mel filter bank.
suite: conformance

tests:
  - name: dft-lengths
    description: Powers of two take an FFT; other lengths take mixed radices or Bluestein's algorithm.
    op: DFT
    dtype: [float32, float64]
    pairwise: true
    matrix:
      n: [1, 2, 64, 2048, 127, 400]
      way: &ways
        - {label: real, parts: 1, inverse: 0, onesided: 0}
        - {label: complex, parts: 2, inverse: 0, onesided: 0}
        - {label: inverse, parts: 2, inverse: 1, onesided: 0}
        - {label: onesided, parts: 1, inverse: 0, onesided: 1}
    inputs: [[3, n, parts]]
    attrs: {inverse: $inverse, onesided: $onesided}

  - name: dft-axes
    description: An inner axis, cut short or padded with zeros.
    op: DFT
    dtype: &floats [float32, float16, bfloat16, float64]
    matrix: {way: *ways, place: [{axis: 0, n: 8}, {axis: -3, n: 16}]}
    inputs: [[5, 21, 3, parts], {values: $n}, {values: $axis}]
    attrs: {inverse: $inverse, onesided: $onesided}

  - name: dft-axis-attribute
    op: DFT
    opset: 17
    dtype: *floats
    matrix: {axis: [null, 2]}
    inputs: [[2, 8, 16, 2]]
    attrs: {axis: $axis}

  - name: dft-to-real
    description: The inverse of a one-sided transform, whose spectrum is cut short or padded to fit the length.
    op: DFT
    dtype: [float32, float16]
    matrix:
      spectrum:
        - {label: implied, bins: 17, n: null}
        - {label: fitting, bins: 9, n: {values: 16}}
        - {label: odd, bins: 2, n: {values: 3}}
        - {label: short, bins: 5, n: {values: 16}}
        - {label: long, bins: 13, n: {values: 16}}
    inputs: [[3, bins, 2], $n]
    attrs: {inverse: 1, onesided: 1}

  - name: dft-strong-tone
    description: A large mean, beside which the other bins must keep their digits.
    op: DFT
    dtype: [float32, float16]
    inputs: [{shape: [2, 256, 1], data: {offset: 8}}]

  - name: stft-frames
    op: STFT
    dtype: *floats
    matrix:
      way:
        - {label: onesided, parts: 1, onesided: 1}
        - {label: real, parts: 1, onesided: 0}
        - {label: complex, parts: 2, onesided: 0}
      frame:
        - {label: window, window: [16], length: null}
        - {label: length, window: null, length: {values: 32}}
    inputs: [[3, 75, parts], {values: 7}, $window, $length]
    attrs: {onesided: $onesided}

  - name: stft-one-frame
    description: With neither a window nor a length, the frame is the whole signal.
    op: STFT
    inputs: [[2, 32, 1], {values: 1}]

  - name: stft-speech
    description: Frames of 25 ms every 10 ms, at 16 kHz.
    op: STFT
    matrix: {n: [400, 512]}
    inputs: [[1, 2000, 1], {values: 160}, [n], {values: $n}]

  - name: windows
    op: $op
    dtype: int64
    matrix:
      op: &windows [HannWindow, HammingWindow, BlackmanWindow]
      periodic: [0, 1]
      result: [{n: 3, to: float32}, {n: 400, to: float32}, {n: 4097, to: float64}, {n: 33, to: float16}]
    inputs: [{values: $n}]
    attrs: {periodic: $periodic, output_datatype: $to}

  - name: windows-size-type
    op: $op
    dtype: int32
    matrix: {op: *windows}
    inputs: [{values: 19}]

  - name: hammingwindow-coefficients
    op: HammingWindow
    opset: 29
    matrix: {coefficients: [{label: default, alpha: null, beta: null}, {label: own, alpha: 0.7, beta: 0.2}]}
    inputs: [{values: 17}]
    attrs: {alpha: $alpha, beta: $beta}

  - name: melweightmatrix
    op: MelWeightMatrix
    dtype: [int64, int32]
    matrix:
      bank:
        - {label: speech, bands: 80, n: 400, rate: 16000, low: 0, high: 8000}
        - {label: odd, bands: 13, n: 255, rate: 22050, low: 125, high: 7600}
      to: [float32, float64]
    inputs: [{values: $bands}, {values: $n}, {values: $rate}, {values: $low}, {values: $high}]
    attrs: {output_datatype: $to}
