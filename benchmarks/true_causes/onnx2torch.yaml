# Why `conformance` fails in onnx2torch 1.5.15 on torch 2.13.0+cpu, run through onnx2torch_backend.py. Model-labelled, without
# sight of opvet's grouping, by reading onnx2torch/node_converters. Nearest Resize, CumSum and GatherElements were also run
# again with each fix patched in. Order matters: a result belongs to the first entry that covers it.
known:
  # Resize. Where the coordinates and their rounding are both wrong, the coordinates are blamed, being worked out first.
  - {reason: nearest Resize always rounds down, op: Resize, attrs: {mode: nearest, coordinate_transformation_mode: asymmetric}}
  - reason: nearest Resize always rounds down, which alone matters at these sizes
    id:
      - "*/resize-nearest-sizes[*-rounding_ceil-double-*"
      - "*/resize-nearest-sizes[transform_align_corners-rounding_round_prefer_ceil-width_only-*"
      - "*/resize-opset11[transform_half_pixel-rounding_ceil-y8x18-*"
      - "*/resize-opset11[transform_tf_half_pixel_for_nn-rounding_round_prefer_ceil-y8x18-*"
  - {reason: nearest Resize always takes asymmetric coordinates, op: Resize, attrs: {mode: nearest}}
  - {reason: cubic Resize ignores cubic_coeff_a and exclude_outside, op: Resize, attrs: {exclude_outside: 1}}
  - {reason: Resize of opset 10 interpolates at half pixels, id: "*/resize-opset10*"}
  - {reason: linear and cubic Resize take every transform but align_corners for half_pixel, op: Resize}
  # Attributes and inputs that are not read, or read wrongly
  - {reason: CumSum leaves torch's promotion to int64, op: CumSum, dtype: int32}
  - {reason: exclusive CumSum shifts an empty axis, op: CumSum, status: error}
  - {reason: CumSum's reverse defaults to 1, op: "*CumSum*"}
  - {reason: IsInf ignores which signs to detect, op: IsInf}
  - {reason: ConvTranspose ignores output_shape, id: "*/convtranspose-output-shape*"}
  - {reason: Dropout ignores training_mode, id: "*/options-training*", op: Dropout}
  - {reason: Pad of opset 2 looks for its value under another name, id: "*/pad-attributes*"}
  - {reason: TopK of opset 1 does not read the attribute k, op: TopK, status: error}
  # Outputs that are never made
  - {reason: Dropout makes no mask, op: Dropout}
  - {reason: MaxPool makes no indices, op: MaxPool}
  - {reason: LayerNormalization makes no statistics, op: LayerNormalization}
  # Types
  - {reason: Clip turns its limits into floats, op: Clip}
  - {reason: Gemm scales integers by floats, op: Gemm}
  - {reason: Pow promotes to the exponent's type, op: Pow}
  - {reason: ReduceSum leaves torch's promotion to int64, op: ReduceSum}
  - {reason: an empty Shape is float32, op: Shape}
  - {reason: torch.arange overflows between distant ends, id: "*/range-extremes[across64-*"}
  - {reason: Range gives arange no type, op: Range}
  - {reason: Pad passes its value as a double, op: Pad, dtype: [int64, uint64]}
  - {reason: MaxPool pads integers with -inf, op: MaxPool, dtype: [int8, uint8], status: error}
  - {reason: LayerNormalization without a bias keeps a float32 one, op: Add+LayerNormalization, status: error}
  # Shapes and indices
  - {reason: GatherElements does not wrap negative indices, op: GatherElements, status: error}
  - {reason: NonZero is not transposed, op: NonZero}
  - {reason: Range refuses a step that leads away from the limit, op: Range, status: error}
  - {reason: Flatten needs an axis on each side of the cut, op: Flatten, status: error}
  - {reason: a backward Slice does not clamp its start to the first element, op: Slice}
  - {reason: Squeeze sorts axes while some are negative, op: Squeeze}
  - {reason: Unsqueeze sorts axes while some are negative, op: Unsqueeze}
  - {reason: EyeLike refuses k above the number of rows, op: EyeLike, symptom: "ValueError*", status: error}
  - {reason: EyeLike asks for a negative number of rows, op: EyeLike, status: error}
  - {reason: PRelu takes a slope as long as axis 1 for one per channel, id: "*/equal-axes*", op: PRelu}
  - {reason: LRN puts an even window's extra channel before the centre, op: LRN}
  - {reason: MaxPool leaves torch padding wider than half a window, op: MaxPool, status: error}
  - {reason: LayerNormalization does not broadcast its scale, op: LayerNormalization, status: error}
  - {reason: BatchNormalization gives a vector no channel, op: BatchNormalization, status: error}
  - {reason: InstanceNormalization refuses a single pixel, op: InstanceNormalization, status: error}
  # Constants. ONNX stores a default as a float32, and only float64 shows the difference.
  - {reason: BatchNormalization's default epsilon is a double, op: BatchNormalization, dtype: float64}
  - {reason: HardSigmoid's default alpha is a double, op: HardSigmoid, dtype: float64}
  - {reason: LeakyRelu's default alpha is a double, op: LeakyRelu, dtype: float64}
  - {reason: Selu uses torch's constants, op: Selu, dtype: float64}
  - {reason: Softplus is the identity above 20, op: Softplus, dtype: float64}
  # The arithmetic of torch's kernels
  - {reason: torch's ConvTranspose sums its taps in float16, op: ConvTranspose, dtype: float16}
  - {reason: torch's vector fmod gives NaN when the quotient overflows, op: Mod}
  - {reason: torch's prelu multiplies zero by the slope, op: PRelu}
  - {reason: torch's hardswish overflows before it divides by 6, op: HardSwish}
