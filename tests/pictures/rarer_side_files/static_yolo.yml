arch: YOLO
Preprocess:
- {type: Resize, target_size: 20, max_size: 0, interp: 2, image_shape: [20, 20]}
- {type: Normalize, mean: [0.5, 0.4, 0.3], std: [0.2, 0.3, 0.25], is_scale: true}
- {type: Permute, to_bgr: false}
