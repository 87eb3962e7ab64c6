# Appendix Table 1: other energy losses in place of SSM.
defaults:
  - config
  - _self_

output: results/runs/appendix1
rows:
  - method=retta method.estimator=cd,sm,ssm_vr,ssm,eq15

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_bn
      scenario: mild
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
