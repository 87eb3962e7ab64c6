# Table 4: ReTTA on each base, mild scenario.
defaults:
  - config
  - _self_

output: results/runs/table4
rows:
  - method=eata,sar,deyo
  - method=retta method.estimator=ssm,eq15 base=eata,sar,deyo

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_bn
      scenario: mild
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
