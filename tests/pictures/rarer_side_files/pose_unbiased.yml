arch: HRNet
Preprocess:
- {type: TopDownEvalAffine, trainsize: [18, 24], use_udp: true}
- {type: Permute}
