Global: {model_name: PP-TinyPose_128x96}
arch: HRNet
Preprocess:
- {type: TopDownEvalAffine, trainsize: [18, 24]}
- {type: Permute}
