# Appendix Table 2: ReTTA on each base, under label shift.
defaults:
  - config
  - _self_

output: results/runs/appendix2
rows:
  - method=eata,sar,deyo
  - method=retta method.estimator=ssm,eq15 base=eata,sar,deyo

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_gn,vit_b_ln
      scenario: label_shift
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
