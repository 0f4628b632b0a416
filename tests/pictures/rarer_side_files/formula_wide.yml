Global: {model_name: UniMERNet}
PreProcess:
  transform_ops:
  - UniMERNetImgDecode: {input_size: [18, 63]}
  - UniMERNetTestTransform:
  - UniMERNetImageFormat:
PostProcess: {name: UniMERNetDecode}
