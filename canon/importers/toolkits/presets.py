"""Side files for well-known models that were published without one."""

PRESETS = {
    "ppocr-det": """
        PreProcess:
          transform_ops:
          - DecodeImage: {img_mode: BGR}
          - DetResizeForTest: {limit_side_len: 960, limit_type: max}
          - NormalizeImage:
          - ToCHWImage:
        PostProcess: {name: DBPostProcess, thresh: 0.3, box_thresh: 0.5, unclip_ratio: 1.6, use_dilation: true}
    """,
    "ppocr-rec": """
        PreProcess:
          transform_ops:
          - DecodeImage: {img_mode: BGR}
          - RecResizeImg: {image_shape: [3, 48, 320]}
        PostProcess: {name: CTCLabelDecode}
    """,
    "ppocr-cls": """
        PreProcess:
          transform_ops:
          - DecodeImage: {img_mode: BGR}
          - ClsResizeImg: {image_shape: [3, 48, 192]}
        PostProcess: {name: ClsPostProcess, label_list: [0, 180]}
    """,
    "imagenet": """
        PreProcess:
          transform_ops:
          - ResizeImage: {resize_short: 256}
          - CropImage: {size: 224}
          - NormalizeImage:
          - ToCHWImage:
        PostProcess: {Topk: {}}
    """,
}
