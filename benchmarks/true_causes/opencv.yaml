# Why `conformance` fails in the DNN module of OpenCV 5.1.0 (opencv-python-headless 5.1.0.95, x86-64), run through
# opencv_backend.py. Model-labelled, without sight of opvet's grouping, by reading modules/dnn of that release's source
# package. The crashes, and GatherND, Split, Einsum, LSTM, NonMaxSuppression, LpNormalization and GroupQueryAttention, were
# also run apart from opvet, most with the suspected trigger taken away. No fix was compiled. A case that meets two defects is
# given to the one that stops it first, or that spoils its worst element.
# Order matters: a result belongs to the first entry that covers it.
known:
  # The engine
  - reason: the engine runs with subnormal numbers read and written as zero
    op: [Div, Max, Min, PRelu, LeakyRelu, Reciprocal, NonZero, ScatterElements, ScatterND]
  - {reason: the engine refuses an empty scratch buffer, op: [Softmax, LogSoftmax], status: error}
  # Resize and Upsample
  - {reason: Resize has no default for mode, op: Resize, attrs: {mode: nearest}, status: error}
  - {reason: Resize wants a constant roi to have four values, op: Resize, attrs: {coordinate_transformation_mode: tf_crop_and_resize}, status: error}
  - {reason: Resize takes only three or four axes, id: ["*/resize-ranks*", "*/layers-resize*-volume-*"], status: error}
  - {reason: Resize reads constant sizes without regard to axes, op: Resize, status: error}
  - {reason: Resize changes only the last two axes, id: "*/resize-ranks[*-channels_last-*"}
  - {reason: Resize of opset 10 interpolates at half pixels, id: "*/resize-opset10*"}
  - {reason: antialiased Resize takes align_corners for asymmetric, op: Resize, attrs: {antialias: 1, coordinate_transformation_mode: align_corners}}
  - {reason: antialiased Resize ignores exclude_outside, op: Resize, attrs: {antialias: 1, exclude_outside: 1}}
  - {reason: linear Resize stops 1e-6 short of the last pixel, op: Resize, attrs: {mode: linear}}
  - {reason: Upsample has no default for mode, op: Upsample, attrs: {mode: nearest}, status: error}
  - {reason: Upsample does not translate the mode linear for its layer, op: Upsample, status: error}
  # Elementwise functions
  - {reason: "the vector sine and cosine cannot reduce a large argument", op: [Sin, Cos, Tan]}
  - {reason: Tanh clamps NaN to a number, id: ["*/function-special[op_Tanh-*", "*/inverse-functions[*AtanhxTanh-*"]}
  - {reason: Tanh cancels near zero, op: Tanh}
  - {reason: Sigmoid clamps NaN to a number, op: Sigmoid}
  - {reason: Celu loses NaN in its minimum and maximum, op: Celu}
  - {reason: Sinh overflows before it halves, id: "*/function-ranges[op_Sinh-exp-limits-*"}
  - {reason: Sinh cancels near zero, op: Sinh}
  - {reason: Cosh overflows before it halves, op: Cosh}
  - {reason: Asinh overflows in squaring, id: ["*/function-special[op_Asinh-*", "*/function-whole-range[op_Asinh-*"]}
  - {reason: Asinh takes the logarithm of nearly 1, op: Asinh}
  - {reason: Acosh of a large negative number cancels to the logarithm of 0, id: "*/function-ranges[op_Acosh-large-*"}
  - {reason: Acosh overflows in squaring, op: Acosh}
  - {reason: Atanh takes the logarithm of nearly 1, op: Atanh}
  - {reason: Softplus overflows in its exponential, op: Softplus}
  - {reason: Pow lacks the special cases of a base of 1 and an exponent of 0, id: "*/arithmetic-special[op_Pow-*"}
  - {reason: Pow with a single exponent of higher rank leaves its output unwritten, op: Pow}
  - {reason: Clip refuses a minimum above the maximum, op: Clip, status: error}
  - {reason: Dropout ignores training_mode, op: Dropout}
  # Reductions and scans
  - {reason: Reduce takes a shape with no elements for no shape, op: "Reduce*", status: error}
  - {reason: Reduce over no axes copies without its elementwise step, op: "Reduce*"}
  - {reason: ArgMax and ArgMin take a shape with no elements for a scalar, op: [ArgMax, ArgMin], status: error}
  - {reason: CumSum writes the first element of an empty axis, op: CumSum, status: crash}
  - {reason: CumProd writes the first element of an empty axis, op: CumProd, status: crash}
  - {reason: LogSoftmax takes the logarithm of Softmax, op: LogSoftmax}
  - {reason: Hardmax marks a winner on an empty axis, op: Hardmax, status: crash}
  - {reason: Hardmax does not flatten before opset 13, id: "*/softmax-old-opsets[Hardmax-*"}
  - {reason: Hardmax starts each search at the whole tensor's first element, op: Hardmax}
  # Normalization
  - {reason: BatchNormalization has no training outputs, op: BatchNormalization, attrs: {training_mode: 1}, status: error}
  - {reason: BatchNormalization gives a vector no channel, op: BatchNormalization, status: error}
  - {reason: InstanceNormalization rounds the mean before subtracting its square, op: InstanceNormalization}
  - {reason: GroupNormalization rounds the mean before subtracting its square, op: GroupNormalization}
  - {reason: GroupNormalization refuses opset 18's scale per group, op: GroupNormalization, status: error}
  - {reason: LayerNormalization does not broadcast its scale, op: LayerNormalization, status: error}
  - {reason: LayerNormalization writes Mean only along with InvStdDev, op: LayerNormalization}
  - {reason: RMSNormalization does not broadcast its scale, op: RMSNormalization, status: error}
  - {reason: LpNormalization adds an epsilon of 1e-10, op: LpNormalization}
  - {reason: LRN takes only four axes, id: "*/lrn-ranks*", status: error}
  - {reason: LRN refuses an even window, op: LRN, status: error}
  - {reason: LRN's running sum carries infinity and NaN beyond the window, op: LRN}
  # Convolutions and pools
  - {reason: depthwise Conv clamps to the largest float, id: "*/conv-special[*-g8-*"}
  - {reason: dense Conv clamps to the largest float, id: "*/conv-special[*-g1-*"}
  - {reason: ConvTranspose drops output_padding when it has output_shape, op: ConvTranspose}
  - {reason: CausalConvWithState ignores dilation, op: CausalConvWithState}
  - {reason: MaxPool starts from the lowest finite float, op: MaxPool}
  - {reason: GlobalMaxPool's older pooling layer starts from the lowest finite float, op: GlobalMaxPool}
  - {reason: MaxUnpool takes only two spatial axes, id: ["*/maxunpool-windows[1d-*", "*/maxunpool-windows[3d-*"], status: error}
  - {reason: MaxUnpool takes only a batch of one, id: "*[MaxUnpool-shape-*", status: error}
  - {reason: MaxUnpool expects one pad for each axis, op: MaxUnpool, status: error}
  - {reason: RoiAlign samples an empty region once, op: RoiAlign}
  - {reason: NonMaxSuppression takes a limit of 0 boxes for no limit, id: "*/nonmaxsuppression[*-none-*"}
  - {reason: NonMaxSuppression's score threshold defaults to 0, op: NonMaxSuppression}
  # Products and transforms
  - {reason: Add is fused into MatMul even when it enlarges the result, op: MatMul+Add, status: error}
  - {reason: the rewrite of MatMul to Gemm takes a column of biases for a row, op: MatMul+Add}
  - reason: Einsum's diagonal of a matrix writes past its buffer
    id: ["*/einsum-equations[trace-*", "*/einsum-equations[diagonal_product-*"]
    status: crash
  - {reason: Einsum maps capitals beyond its table of letters, id: "*/einsum-equations[implicit_capitals-*", status: error}
  - reason: Einsum takes an implicit output for a scalar
    id: ["*/einsum-equations[implicit_*", "*/einsum-equations[ellipsis_broadcast-*"]
    status: [error, crash]
  - {reason: Einsum's sum looks for a kept axis when all are summed, id: "*/einsum-equations[sum-*", status: crash}
  - {reason: Einsum gives its sum a shape in place of axes, id: "*/einsum-equations[own_sums-*", status: error}
  - {reason: Einsum takes an empty operand for a scalar, id: "*/einsum-equations[no_rows-*", status: error}
  - {reason: Einsum's diagonal always shortens the last axis, op: Einsum, status: error}
  - {reason: Det divides by the size of an empty matrix, op: Det, status: crash}
  - {reason: DFT copies the whole signal into a shorter buffer, op: DFT, status: crash}
  # Movement
  - {reason: GatherND gives a scalar result no shape, op: GatherND, status: error}
  - {reason: GatherND does not wrap negative indices, op: GatherND, status: [fail, crash]}
  - {reason: GatherElements refuses indices narrower than the data, op: GatherElements, status: error}
  - {reason: ScatterElements refuses more indices than data along the axis, id: "*/scatter-collisions*", status: error}
  - {reason: ScatterElements does not wrap a negative axis, op: ScatterElements, status: error}
  - {reason: Split's axis defaults to 1, op: Split, status: [fail, error]}
  - {reason: Reshape ignores allowzero, op: Reshape, status: error}
  - {reason: Shape refuses a start beyond its end, op: Shape, status: error}
  - {reason: Slice overflows in counting with a huge step, op: Slice}
  - {reason: Pad takes at most five axes, op: Pad, status: error}
  - {reason: Trilu narrows k to 32 bits, id: "*/trilu-far-diagonals*"}
  - {reason: Trilu visits no more rows than there are columns, op: Trilu}
  # Sequences and attention
  - {reason: LSTM's hidden_size defaults to 1, id: "*/recurrent-implied-size*", status: [fail, crash]}
  - {reason: LSTM miscounts its outputs when Y_h is left out, id: "*/lstm-cell*", status: error}
  - {reason: LSTM refuses activations for two directions, op: LSTM, status: error}
  - {reason: LSTM ignores clip, id: "*/recurrent-clip[LSTM-*"}
  - {reason: LSTM does not transpose a batch-first initial state, id: "*/recurrent-batch-first[LSTM-*"}
  - {reason: LSTM ignores sequence_lens, op: LSTM}
  - {reason: Attention does not know nonpad_kv_seqlen, op: Attention, status: error}
  - {reason: LinearAttention has no third output, op: LinearAttention, status: error}
  - {reason: Microsoft's Attention takes no attention_bias, id: ["*/ms-attention-wider-values*", "*-Attention-bias-*"], op: com.microsoft.Attention, status: error}
  - {reason: Microsoft's Attention has no default for qkv_hidden_sizes, op: com.microsoft.Attention, status: error}
  - {reason: MultiHeadAttention refuses keys already split by head, op: com.microsoft.MultiHeadAttention, status: error}
  - {reason: GroupQueryAttention refuses a padded prompt, op: com.microsoft.GroupQueryAttention, status: error}
  - {reason: GroupQueryAttention ignores causal and smooth_softmax, op: com.microsoft.GroupQueryAttention}
  - {reason: Microsoft's RotaryEmbedding is read as ONNX's, op: com.microsoft.RotaryEmbedding, status: error}
  # Quantization
  - {reason: QuantizeLinear overflows an int before it saturates, id: "*/quantize-saturation*"}
  - {reason: QuantizeLinear ignores blocks on any axis but the last, op: QuantizeLinear}
  - {reason: DequantizeLinear's general loop reads an empty input, op: DequantizeLinear, status: crash}
  - reason: the fusion of a quantized Relu drops a leaky slope
    op: [DequantizeLinear+LeakyRelu+QuantizeLinear, com.microsoft.QLinearLeakyRelu]
  - {reason: QLinearConv scales a fed bias by x_scale alone, op: QLinearConv}
  - {reason: QLinearConv ignores channels_last, op: com.microsoft.QLinearConv}
  - reason: the quantized average pools ignore channels_last
    op: [com.microsoft.QLinearAveragePool, com.microsoft.QLinearGlobalAveragePool]
    attrs: {channels_last: 1}
  - {reason: QLinearAveragePool always counts the padding, op: com.microsoft.QLinearAveragePool}
  - {reason: QLinearConcat reads a null pointer when its inputs' scales are fed, op: com.microsoft.QLinearConcat, status: crash}
  - {reason: QGemm hands Gemm its bias still in int32, id: "*/ms-qgemm[requantised-*", status: error}
  - {reason: QGemm requires an output scale, op: com.microsoft.QGemm, status: error}
  - {reason: MatMulNBits takes only constant weights, op: com.microsoft.MatMulNBits, status: error}
