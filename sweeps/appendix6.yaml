# Appendix Table 6: severity 3.
defaults:
  - config
  - _self_

output: results/runs/appendix6
rows:
  - method=source,tent,eata,sar,deyo,tea
  - method=retta method.estimator=ssm,eq15

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_bn
      scenario: mild
      severity: 3
      precision: tf32_conv
      seed: 0,1,2
