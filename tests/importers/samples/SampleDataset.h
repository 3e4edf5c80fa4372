#include "tests/datasets/GEMMDataset.h"

class Products final : public GEMMDataset
{
public:
    Products()
    {
        add_config(TensorShape(7U, 5U), TensorShape(3U, 7U), TensorShape(3U, 5U), TensorShape(3U, 5U), 0.5f, 2.f);
        // add_config(TensorShape(1U), TensorShape(1U), TensorShape(1U), TensorShape(1U), 1.0f, 0.0f);
        add_config(TensorShape{ 7U, 2U, 3U }, TensorShape{ 4U, 7U }, TensorShape{ 4U }, TensorShape{ 4U, 2U, 3U }, 1.0f, 0.0f);
    }
};

class Convolutions final : public ConvolutionLayerDataset
{
public:
    Convolutions()
    {
        add_config(TensorShape(9U, 8U, 4U, 2U), TensorShape(3U, 2U, 2U, 6U), TensorShape(6U), TensorShape(5U, 9U, 6U, 2U),
                   PadStrideInfo(2, 1, /* left */ 2, /* right */ 1, 0, 3, DimensionRoundingType::FLOOR), Size2D(1U, 2U));
    }
};

class Depthwise final : public DepthwiseConvolutionLayerDataset
{
public:
    Depthwise()
    {
        add_config(TensorShape(8U, 7U, 2 * 2), Size2D(3U, 3U), PadStrideInfo(2, 2, 0, 0, DimensionRoundingType::CEIL));
    }
};

class Pools final : public PoolingLayerDataset
{
public:
    Pools()
    {
        add_config(TensorShape(8U, 7U, 3U), PoolingLayerInfo(PoolingType::AVG, Size2D(3, 2), DataLayout::NCHW, PadStrideInfo(2, 2, 1, 0, DimensionRoundingType::CEIL), true));
        add_config(TensorShape(8U, 7U, 3U), PoolingLayerInfo(PoolingType::MAX, DataLayout::NHWC));
    }
};

class Dense final : public FullyConnectedLayerDataset
{
public:
    Dense()
    {
        add_config(TensorShape(2U, 3U, 4U, 5U), TensorShape(24U, 7U), TensorShape(7U), TensorShape(7U, 5U));
    }
};

class Offsets final : public GEMMLowpDataset
{
public:
    Offsets()
    {
        add_config(TensorShape(7U, 5U), TensorShape(3U, 7U), TensorShape(3U, 5U), -2, 13);
    }
};
