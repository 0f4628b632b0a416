arch: TTF
Preprocess:
- {type: Resize, target_size: 16, max_size: 0}
- {type: Normalize, mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25]}
- {type: Permute}
