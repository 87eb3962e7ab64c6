# Table 6: lifelong adaptation, with the clean set after each corruption.
defaults:
  - config
  - _self_

output: results/runs/table6
rows:
  - method=eata
  - method=retta method.estimator=ssm,eq15 base=eata

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_bn
      scenario: lifelong
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
