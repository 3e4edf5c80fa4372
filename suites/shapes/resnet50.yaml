# ResNet-50 v1.5 at 224×224: He et al., "Deep Residual Learning for Image Recognition" (2015), with the stride
# on the 3×3 convolution, as listed by oneDNN (Apache-2.0). Each distinct layer appears once.
# c channels of side×side pixels; k filters of r×r taps.
shape_sets:
  resnet50-convolutions:
    - {c: 3, side: 224, k: 64, r: 7, stride: 2}
    - {c: 64, side: 56, k: 64, r: 1, stride: 1}
    - {c: 64, side: 56, k: 64, r: 3, stride: 1}
    - {c: 64, side: 56, k: 256, r: 1, stride: 1}
    - {c: 256, side: 56, k: 64, r: 1, stride: 1}
    - {c: 256, side: 56, k: 512, r: 1, stride: 2}
    - {c: 256, side: 56, k: 128, r: 1, stride: 1}
    - {c: 128, side: 56, k: 128, r: 3, stride: 2}
    - {c: 128, side: 28, k: 512, r: 1, stride: 1}
    - {c: 512, side: 28, k: 128, r: 1, stride: 1}
    - {c: 128, side: 28, k: 128, r: 3, stride: 1}
    - {c: 512, side: 28, k: 1024, r: 1, stride: 2}
    - {c: 512, side: 28, k: 256, r: 1, stride: 1}
    - {c: 256, side: 28, k: 256, r: 3, stride: 2}
    - {c: 256, side: 14, k: 1024, r: 1, stride: 1}
    - {c: 1024, side: 14, k: 256, r: 1, stride: 1}
    - {c: 256, side: 14, k: 256, r: 3, stride: 1}
    - {c: 1024, side: 14, k: 2048, r: 1, stride: 2}
    - {c: 1024, side: 14, k: 512, r: 1, stride: 1}
    - {c: 512, side: 14, k: 512, r: 3, stride: 2}
    - {c: 512, side: 7, k: 2048, r: 1, stride: 1}
    - {c: 2048, side: 7, k: 512, r: 1, stride: 1}
    - {c: 512, side: 7, k: 512, r: 3, stride: 1}
  resnet50-activations:
    - {c: 64, side: 112}
    - {c: 64, side: 56}
    - {c: 256, side: 56}
    - {c: 512, side: 28}
    - {c: 128, side: 56}
    - {c: 128, side: 28}
    - {c: 1024, side: 14}
    - {c: 256, side: 28}
    - {c: 256, side: 14}
    - {c: 2048, side: 7}
    - {c: 512, side: 14}
    - {c: 512, side: 7}
  resnet50-shortcuts:
    - {c: 256, side: 56}
    - {c: 512, side: 28}
    - {c: 1024, side: 14}
    - {c: 2048, side: 7}
