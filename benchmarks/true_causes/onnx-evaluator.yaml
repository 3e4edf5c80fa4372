# The causes of what `conformance` finds in the ReferenceEvaluator of onnx 1.24.0, model-labelled and traced in the source
# (onnx/reference/ops). The first entry that covers a result gives its cause. A case with two defects has the one met first.
known:
  # ONNX is silent, or its text and its function body differ
  - {reason: NaN in a cache's unused slots spreads, id: "*/attention-unused-cache*"}
  - {reason: GroupNormalization's function body subtracts the squared mean, op: GroupNormalization}
  - {reason: "LinearAttention computes float64, which ONNX does not give it, in float32", op: LinearAttention}
  - {reason: "CausalConvWithState activates float64, which ONNX does not give it, in float32", op: CausalConvWithState}
  - {reason: MaxPool gives 0 for a window of padding alone, id: "*/pairs-pools[MaxPool-k2x2-s2x2-d2x2-centred-ceil1-image1x35-*"}
  - {reason: cubic GridSample clamps the point to the border as well as its taps, op: GridSample, dtype: float32}
  - {reason: QLinearConv adds the zero point before it rounds, id: "*/qlinearconv-ties*"}
  - {reason: Pad refuses to reflect further than an axis is long, op: Pad, status: error}
  # Python loops
  - {reason: DeformConv calls GridSample for each pixel and pair of channels, op: DeformConv, status: timeout}
  - {reason: ConvTranspose calls col2im for each plane, op: ConvTranspose, status: timeout}
  # Convolutions
  - {reason: ConvTranspose of no images makes no output, id: "*/conv-no-images*", op: ConvTranspose, status: error}
  - {reason: ConvTranspose derives no padding from output_shape without SAME, id: "*/convtranspose-output-shape*", status: [fail, error]}
  - {reason: ConvTranspose splits the weights into groups by output channels, op: ConvTranspose, status: error}
  - {reason: ConvTranspose rounds each tap to float16, op: ConvTranspose, dtype: float16, max_used: 100}
  - {reason: ConvTranspose gives every group the first group's bias, op: ConvTranspose}
  - {reason: DeformConv takes only images, op: DeformConv, status: error}
  - {reason: GridSample holds its coordinates in float32, op: DeformConv, dtype: float64}
  - {reason: DeformConv adds its offsets in 16 bits, op: DeformConv}
  # Pools
  - {reason: MaxPool of stride 1 pads integers with NaN, id: "*/maxpool-integers[*-2d-*", status: error}
  - {reason: MaxPool of stride 1 pads only images, op: MaxPool, symptom: "IndexError*", status: error}
  - {reason: MaxPool of stride 1 reads its pads in the wrong order, op: MaxPool, status: error}
  - {reason: MaxPool of stride 1 works out its indices wrongly, op: MaxPool, id: "*indices*"}
  - {reason: MaxPool of stride 1 counts its padding twice in ceil_mode, op: MaxPool, attrs: {ceil_mode: 1}}
  - {reason: MaxPool rounds SAME_LOWER's size down, op: MaxPool, attrs: {auto_pad: SAME_LOWER}, symptom: wrong shape}
  - {reason: MaxPool pads SAME_LOWER as SAME_UPPER, op: MaxPool, attrs: {auto_pad: SAME_LOWER}}
  - {reason: AveragePool takes NaN for padding, id: "*/averagepool-values[nan-*"}
  - {reason: pools share ceil_mode's extra padding between both ends, op: [AveragePool, LpPool], dtype: [float32, float16], attrs: {ceil_mode: 1}}
  - {reason: AveragePool sums in bfloat16, op: AveragePool, dtype: bfloat16}
  - {reason: LpPool rounds its powers and their mean to 16 bits, op: LpPool}
  - {reason: GlobalAveragePool sums in bfloat16, op: GlobalAveragePool}
  # Reductions and scans
  - {reason: ReduceLogSum refuses integers at every opset, op: ReduceLogSum, status: error}
  - {reason: ReduceLogSumExp writes into a scalar, id: "*/reduce-degenerate*", op: ReduceLogSumExp, status: error}
  - {reason: ReduceLogSumExp refuses integers at every opset, op: ReduceLogSumExp, status: error}
  - {reason: ReduceSumSquare widens 32-bit integers, op: ReduceSumSquare, dtype: [int32, uint32]}
  - {reason: ReduceMean divides int64 in float64, op: ReduceMean, dtype: int64}
  - {reason: the shared mean sums in 16 bits, op: [ReduceMean, MeanVarianceNormalization]}
  - {reason: ReduceSum sums in 16 bits, op: ReduceSum}
  - {reason: ReduceSumSquare sums in 16 bits, op: ReduceSumSquare}
  - {reason: ReduceL1 sums in 16 bits, op: ReduceL1}
  - {reason: ReduceLogSum sums in 16 bits, op: ReduceLogSum}
  - {reason: ReduceLogSumExp sums in bfloat16, op: ReduceLogSumExp}
  - {reason: CumSum sums in 16 bits, op: "*CumSum*"}
  - {reason: Einsum sums in float16, op: Einsum}
  # Softmax, attention and normalisation
  - {reason: Softmax does not flatten before opset 13, op: Softmax, id: "*/softmax-old-opsets*"}
  - {reason: LogSoftmax does not flatten before opset 13, op: LogSoftmax}
  - {reason: Hardmax does not flatten before opset 13, op: Hardmax}
  - {reason: Softmax sums in 16 bits, op: Softmax}
  - {reason: Attention's raw scores are capped, id: "*/attention-scores*"}
  - {reason: Attention's softmax sums in bfloat16, op: Attention, dtype: bfloat16}
  - {reason: BatchNormalization of opset 7 trains for want of is_test, op: BatchNormalization, status: error}
  - {reason: BatchNormalization of opset 9 mixes in the batch's statistics, op: BatchNormalization, dtype: float32}
  - {reason: BatchNormalization sums its statistics in 16 bits, op: BatchNormalization}
  - {reason: LRN divides alpha in float32, op: LRN}
  # Recurrent layers
  - {reason: RNN has two activations, op: RNN, status: error}
  - {reason: GRU ignores activations, op: GRU, id: "*/recurrent-activations*"}
  - {reason: LSTM ignores activations, op: LSTM, id: "*/recurrent-activations*"}
  - {reason: RNN ignores clip, op: RNN, id: "*/recurrent-clip*"}
  - {reason: GRU ignores clip, op: GRU, id: "*/recurrent-clip*"}
  - {reason: LSTM ignores clip, op: LSTM, id: "*/recurrent-clip*"}
  - {reason: LSTM ignores input_forget, op: LSTM, attrs: {input_forget: 1}}
  - {reason: RNN adds its two biases in bfloat16, op: RNN, id: "*/options-recurrent*"}
  - {reason: RNN ignores sequence_lens, op: RNN}
  - {reason: GRU ignores sequence_lens, op: GRU}
  - {reason: LSTM ignores sequence_lens, op: LSTM}
  # Casts and quantisation
  - {reason: CastLike takes no round_mode, op: CastLike, status: error}
  - {reason: a cast to e8m0 saturates 0 unasked, op: Cast, attrs: {saturate: 0}}
  - {reason: a cast to e8m0 does not saturate infinity, op: Cast, attrs: {saturate: 1}}
  - {reason: QuantizeLinear passes through int32 before it clamps, op: QuantizeLinear}
  - {reason: DequantizeLinear is missing before opset 19, op: DequantizeLinear, status: error}
  - {reason: QLinearConv shapes the filters' scales for images, op: QLinearConv, status: [fail, error]}
  - {reason: QLinearMatMul lacks float8, op: QLinearMatMul, status: error}
  - {reason: MatMulInteger takes the rows' zero points along the columns, op: MatMulInteger, status: error}
  # Resampling
  - {reason: Upsample takes no scales attribute, id: "*/upsample-old-opset*", status: error}
  - {reason: Upsample can only repeat, op: Upsample, status: error}
  - {reason: Resize of opset 10 takes its scales for roi, id: "*/resize-opset10*", status: error}
  - {reason: Resize lacks tf_half_pixel_for_nn, op: Resize, status: error}
  - {reason: Resize picks taps and weights from differently rounded coordinates, id: "*/resize-scales*"}
  - {reason: Resize works out its cubic weights in float32, id: "*/resize-crop*"}
  - {reason: nearest Resize selects by multiplying, op: Resize, attrs: {mode: nearest}}
  - {reason: Resize saturates infinities, id: "*/resize-data*"}
  - {reason: GridSample computes in 16 bits, op: GridSample}
  - {reason: RoiAlign of opset 10 shifts by half a pixel, op: RoiAlign}
  # The rest
  - {reason: Erf returns float32's digits, op: [Erf, Gelu], dtype: float64}
  - {reason: PRelu multiplies 0 by the slope, op: PRelu}
  - {reason: Softsign writes into a scalar, op: Softsign, status: error}
  - {reason: Shrink computes integers in float64, op: Shrink}
  - {reason: Gemm scales integers in float64, op: Gemm}
  - {reason: Range counts its steps in float64, op: Range}
  - {reason: Dropout's output takes the ratio's type, op: Dropout}
  - {reason: Slice clamps a backward start as Python does, op: Slice}
  - {reason: Flatten leaves a size of an empty tensor to numpy, op: Flatten, status: error}
  - {reason: Squeeze needs sorted axes before opset 13, op: Squeeze, status: error}
  - {reason: Unsqueeze needs sorted axes before opset 13, op: Unsqueeze}
  - {reason: Trilu overflows on the furthest diagonal, op: Trilu, status: error}
  - {reason: TfIdfVectorizer indexes its weights by output, op: TfIdfVectorizer}
