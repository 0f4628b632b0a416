arch: HigherHRNet
Preprocess:
- {type: EvalAffine, size: 12}
- {type: Permute}
