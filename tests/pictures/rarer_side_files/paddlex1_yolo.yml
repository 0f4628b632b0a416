version: 1.3.11
Model: YOLOv3
_Attributes: {model_type: detector, labels: [ant, bee, cat]}
Transforms:
- Resize: {target_size: [24, 16], interp: CUBIC}
- Normalize: {mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25]}
