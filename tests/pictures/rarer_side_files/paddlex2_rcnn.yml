version: 2.1.0
Model: FasterRCNN
_Attributes: {model_type: detector, labels: [ant, bee, cat]}
_init_params: {with_fpn: true}
Transforms:
- ResizeByShort: {short_size: 17, max_size: 30, interp: CUBIC}
- Normalize: {mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25]}
