# Appendix Table 5: severity 1.
defaults:
  - config
  - _self_

output: results/runs/appendix5
rows:
  - method=source,tent,eata,sar,deyo,tea
  - method=retta method.estimator=ssm,eq15

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_bn
      scenario: mild
      severity: 1
      precision: tf32_conv
      seed: 0,1,2
