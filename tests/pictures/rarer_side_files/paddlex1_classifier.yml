version: 1.3.11
Model: ResNet50
_Attributes: {model_type: classifier, labels: [ant, bee, cat]}
TransformsMode: RGB
Transforms:
- ResizeByShort: {short_size: 20, max_size: -1}
- CenterCrop: {crop_size: 16}
- Normalize: {mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25], min_val: [0, 10, 20], max_val: [255, 200, 220]}
