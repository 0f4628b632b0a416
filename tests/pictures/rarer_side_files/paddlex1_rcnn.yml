version: 1.3.11
Model: FasterRCNN
_Attributes: {model_type: detector, labels: [ant, bee, cat]}
Transforms:
- Normalize: {mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25]}
- ResizeByShort: {short_size: 17, max_size: 30}
- Padding: {coarsest_stride: 8, target_size: null}
