# What `conformance`, `llm-kernels` and `large` find in ONNX Runtime's CPU provider; docs/onnxruntime-findings.md explains each cause.
# An entry has `some` only where the seed or the processor decides. The rest become xpass once they are fixed.
format: 1
known:
  # Wrong results
  - reason: SAME padding of a pool ignores the dilation
    id:
      - conformance/pool-auto-pad[*-upper-*-dilated-*]
      - conformance/pool-auto-pad[*-lower-*-dilated-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: the maximum of -inf is the lowest finite float32
    id:
      - conformance/maxpool-values[all_neg_inf-*]
      - conformance/globalmaxpool-values[all_neg_inf-*]
    dtype: float32
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: the maximum of -inf is the lowest finite float32, where the data fills a window with it
    id:
      - conformance/*maxpool-values[mostly_neg_inf-*]
      - conformance/*maxpool-values[infinite-*]
    dtype: float32
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: int64 reductions pass through float64
    id:
      - conformance/reduce-types[op_ReduceSum-*]
      - conformance/reduce-types[op_ReduceSumSquare-*]
      - conformance/reduce-types[op_ReduceL1-*]
      - conformance/reduce-types[op_ReduceMean-axes?-*]
      - conformance/reduceprod-large-integers[n2-*]
      - conformance/reduceprod-large-integers[n3-*]
      - conformance/reduceprod-large-integers[n5-*]
      - conformance/einsum-equations[column_sums-*]
      - conformance/einsum-equations[inner_trace-*]
    except: conformance/reduce-types[*-axes_none-*]
    dtype: int64
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: int64 reductions pass through float64, which may hold a result by chance
    id:
      - conformance/reduce-types[op_ReduceSum-axes_none-*]
      - conformance/reduce-types[op_ReduceSumSquare-axes_none-*]
      - conformance/reduce-types[op_ReduceL1-axes_none-*]
      - conformance/reduce-types[op_ReduceMean-axes_none-*]
      - conformance/reduce-types[op_ReduceProd-*]
      - conformance/einsum-equations[sum-*]
      - conformance/einsum-equations[trace-*]
    dtype: int64
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: a recurrent layer's ThresholdedRelu has a default alpha of 0
    id: conformance/recurrent-activations[*-default_ThresholdedRelu-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: a Fourier transform whose length is no power of two loses digits
    id:
      - conformance/dft-lengths[n127-*]
      - conformance/dft-lengths[n400-*]
      - conformance/stft-speech[n400-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: the inverse of a one-sided DFT misreads a spectrum that does not fit the length
    id:
      - conformance/dft-to-real[short-*]
      - conformance/dft-to-real[long-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: int64 Pow passes through float64, bar a single exponent of 2 or 3
    id:
      - conformance/pow-mixed-types[exponent_int*]
      - conformance/pow-large-integers[*]
    except:
      - conformance/pow-large-integers[*-y2-b_none-*]
      - conformance/pow-large-integers[*-y3-b_none-*]
    dtype: int64
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Shrink passes through float32
    id:
      - conformance/function-types[op_Shrink-float64]
      - conformance/function-special[op_Shrink-float64]
      - conformance/function-whole-range[op_Shrink-any-magnitude-float64]
      - conformance/options*[Shrink-float64]
      - conformance/shrink-wide-integers[int32]
      - conformance/shrink-wide-integers[int64]
      - conformance/shrink-wide-integers[uint64]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: a quantised product with K = 0 leaves its output unwritten
    id:
      - conformance/matmulinteger-empty[*-k0-*]
      - conformance/qlinearmatmul-empty[*-k0-*]
    intermittent: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: ReduceLogSumExp gives -inf for a row that starts with -inf and stays far below zero
    id:
      - conformance/reducelogsumexp-masked[mean-300-axes?-float32]
      - conformance/reducelogsumexp-masked[mean-300-axes?-float16]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: integer ReduceLogSumExp drops every term but the largest
    id: conformance/reduce-small-integers[op_ReduceLogSumExp-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: float64 LogSoftmax gives finite values in a row with NaN
    id:
      - conformance/softmax-special[LogSoftmax-nan-*-float64]
      - conformance/softmax-special[LogSoftmax-all-*-float64]
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: GroupNormalization takes the variance as E[x²] − E[x]² in float32
    id:
      - conformance/groupnorm-statistics[large_mean-*]
      - conformance/groupnorm-statistics[offset-*-float32]
      - conformance/groupnorm-statistics[offset-*-float64]
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Where turns a negative zero into a positive one
    id: conformance/where-special[*]
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: LRN spreads a NaN or an infinity to every later channel
    id: conformance/lrn-special[*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Attention drops the causal mask for one query after a cache
    id:
      - conformance/attention-cache[q1-new3-past1-causal1-*]
      - conformance/attention-cache[q1-new3-past37-causal1-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Attention shows masked scores as the lowest finite number
    id: conformance/attention-scores[mode2-*-causal1-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: unsaturated float8 is wrong just above its largest value
    id:
      - conformance/cast-saturate[to_float8_e4m3fn-saturate0-e4m3-limit-*]
      - conformance/cast-saturate[to_float8_e5m2-saturate0-e5m2-limit-*]
      - conformance/castlike-saturate[*-saturate0-*]
      - conformance/quantize-float8-overflow[to_float8_e4m3fn-saturate0-low800-*]
      - conformance/quantize-float8-overflow[to_float8_e5m2-saturate0-low100000-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: unsaturated float8 is wrong just above its largest value, where the data falls there
    id:
      - conformance/cast-saturate[to_float8_e5m2-saturate0-special-float16]
      - conformance/quantize-float8-overflow[*-saturate0-low1e-06-*]
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: a float8 negative zero is cast to true
    id: conformance/cast-special-floats[to_bool-float8_*]
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: tf_crop_and_resize ignores the region along an axis that keeps its length
    id:
      - conformance/resize-crop[*-h6-*]
      - conformance/resize-crop[*-w9-*]
    except: conformance/resize-crop[*-whole-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Resize ignores negative axes when it keeps the aspect ratio
    id: conformance/resize-aspect-ratio[*-policy_not_*-axes-2x-1-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: antialiased Resize of int8 turns negative results into 0
    id: conformance/resize-types[linear_antialias-*-int8]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Col2Im misplaces values in three dimensions with dilation
    id: conformance/col2im-windows[3d_dilated-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Slice reads an end of INT64_MAX as the start when it steps backward
    id: conformance/slice-ends[*-end9223372036854775807-step-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: CastLike ignores round_mode
    id:
      - conformance/options*[CastLike-scale-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Attention lets a NaN in the unused slots of a cache into the output
    id:
      - conformance/attention-unused-cache[*]
      - llm-kernels/decode[*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: the fused product with int4 weights quantises its activations to int8 unasked
    id: llm-kernels/zero-points-sizes[*-float16]
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: a fused quantised Softmax rounds 1 / y_scale down to a whole number
    id:
      - conformance/quantised-step[*-Softmax-coarse-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: a fused quantised Softmax rounds 1 / y_scale down, which shows where the data comes near a tie
    id:
      - conformance/quantised-step[*-Softmax-fine-*]
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: float64 FastGelu has constants of six digits
    id: conformance/options-ms[*-FastGelu-float64]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: a pool works out the length of its output in float32
    id: large/model-long-signals[MaxPool-*]
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: on x86 without VNNI, pairs of uint8 × int8 products saturate at 16 bits
    id:
      - conformance/matmulinteger-sizes[*-a_uint8-b_int8-*]
      - conformance/matmulinteger-extremes[u8s8_*]
      - conformance/matmulinteger-zero-points[a_uint8-b_int8-*]
      - conformance/qlinearmatmul-sizes[*-a_uint8-b_int8-*]
      - conformance/convinteger-extremes[s8u8-*]
      - conformance/qlinearconv-extremes[*]
      - conformance/qlinearconv-windows[*-u8s8_*]
      - conformance/ms-dynamic-matmul[weights_int8-*]
      - conformance/ms-integer-to-float[weights_int8-*]
      - conformance/ms-qgemm[*-weights_int8-*]
      - conformance/options-ms[*-DynamicMatMul-*]
    some: true
    backend: "onnxruntime:"
    version: ">=1.32"

  # Valid cases that raise an error
  - reason: Conv refuses SAME padding with a dilation
    id:
      - conformance/conv-auto-pad[upper-2d_dilated-*]
      - conformance/conv-auto-pad[lower-2d_dilated-*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Attention refuses a mask that broadcasts over the queries
    id: conformance/attention-masks[mask2x1x1x9-*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Attention refuses a mask that is shorter than the keys
    id: conformance/attention-padded-cache[*-masked12-*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: RotaryEmbedding refuses more tokens than its tables have rows
    id:
      - conformance/rotary-packed[*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: LRN refuses an even size
    id: conformance/lrn-windows[size2-*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: LRN refuses ranks other than 4
    id:
      - conformance/lrn-ranks[shape2x7x9-*]
      - conformance/lrn-ranks[shape1x7x2x3x4-*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Einsum refuses a capital letter in an implicit output
    id: conformance/einsum-equations[implicit_capitals-*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: zero points for each row or filter are refused
    id:
      - conformance/matmulinteger-zero-points[*-per_row-*]
      - conformance/convinteger-zero-points[per_channel-*]
      - conformance/options-integer*[*Integer-per_*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: blocked quantisation refuses a single block
    id: conformance/quantize-one-block[*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: ReduceMax and ReduceMin refuse an empty bool tensor
    id: conformance/reduce-empty-integers[op_ReduceM??-bool]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: recurrent layers need hidden_size
    id: conformance/recurrent-implied-size[*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: STFT needs a window or a frame length
    id: conformance/stft-one-frame[*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: DeformConv takes only images
    id: conformance/deformconv-ranks[*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: CausalConvWithState of no tokens
    id: conformance/causalconv-edges[t0-*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: unsigned MatMul with K = 0 trips an internal type check
    id: conformance/matmul-empty-integers[uint*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: cubic Resize of integers trips an internal type check
    id: conformance/resize-types[cubic-*int*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: linear and cubic Resize refuse some ranks and axes
    id:
      - conformance/resize-ranks[mode_linear-vector-*]
      - conformance/resize-ranks[mode_cubic-vector-*]
      - conformance/resize-ranks[mode_cubic-sequence-*]
      - conformance/resize-ranks[mode_cubic-volume-*]
      - conformance/resize-ranks[mode_cubic-channels_last-*]
      - conformance/resize-types[cubic-channels_last-float16]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
  - reason: Pad refuses to reflect further than an axis is long
    id: conformance/pad-beyond-the-axis[mode_reflect-*]
    status: error
    backend: "onnxruntime:"
    version: ">=1.32"
