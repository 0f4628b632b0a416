version: 2.1.0
Model: UNet
_Attributes: {model_type: segmenter, labels: [ant, bee, cat]}
Transforms:
- ResizeByLong: {long_size: 21}
- Padding: {target_size: [22, 26], pad_mode: 1}
- Normalize: {mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25]}
