arch: RetinaNet
Preprocess:
- {type: Normalize, mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25]}
- {type: Resize, target_size: 17, max_size: 24, image_shape: [24, 24]}
- {type: Permute}
- {type: PadStride, stride: 8}
