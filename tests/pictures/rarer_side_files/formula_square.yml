Global: {model_name: PP-FormulaNet-S}
PreProcess:
  transform_ops:
  - UniMERNetImgDecode: {input_size: [40, 40]}
  - UniMERNetTestTransform:
  - LatexImageFormat:
  - UniMERNetLabelEncode: {max_seq_len: 9}
PostProcess: {name: UniMERNetDecode}
