arch: CLRNet
Preprocess:
- {type: CULaneResize, img_h: 12, img_w: 30, cut_height: 5, prob: 1.0}
