version: 2.1.0
Model: YOLOv3
_Attributes: {model_type: detector, labels: [ant, bee, cat]}
Transforms:
- Resize: {target_size: [16, 24], keep_ratio: true}
- Normalize: {mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25]}
- Padding: {size_divisor: 8, pad_mode: 2, im_padding_value: [0, 0, 0]}
