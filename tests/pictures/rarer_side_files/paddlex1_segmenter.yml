version: 1.3.11
Model: DeepLabv3p
_Attributes: {model_type: segmenter, labels: [ant, bee, cat]}
TransformsMode: BGR
Transforms:
- Clip: {min_val: [10, 20, 30], max_val: [200, 210, 220]}
- ResizeByLong: {long_size: 40}
- Normalize: {}
- ResizeByShort: {short_size: 18, max_size: 18}
- Padding: {target_size: [24, 18], im_padding_value: [0, 0, 0]}
