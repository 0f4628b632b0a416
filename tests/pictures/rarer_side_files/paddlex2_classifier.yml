version: 2.1.0
Model: MobileNetV2
_Attributes: {model_type: classifier, labels: [ant, bee, cat]}
Transforms:
- ResizeByShort: {short_size: 20, max_size: -1, interp: AREA}
- CenterCrop: {crop_size: 16}
- Normalize: {mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25], is_scale: false}
