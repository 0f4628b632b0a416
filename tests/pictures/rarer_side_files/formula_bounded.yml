Global: {model_name: LaTeX_OCR_rec}
PreProcess:
  transform_ops:
  - DecodeImage: {channel_first: false}
  - MinMaxResize: {min_dimensions: [32, 32], max_dimensions: [90, 60]}
  - LatexTestTransform:
  - NormalizeImage: {mean: [0.8, 0.8, 0.8], std: [0.2, 0.2, 0.2], order: hwc}
  - LatexImageFormat:
PostProcess: {name: LaTeXOCRDecode}
