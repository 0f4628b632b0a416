arch: SSD
Preprocess:
- {type: Resize, target_size: 16, max_size: 0, interp: 1, use_cv2: false}
- {type: Permute, to_bgr: true}
- {type: Normalize, mean: [104, 117, 123], std: [1, 2, 3], is_scale: false, is_channel_first: true}
