# The distribution of the slicing directions.
defaults:
  - config
  - _self_

output: results/runs/projections
rows:
  - method=retta method.estimator=ssm,eq15 method.directions=gaussian,rademacher,sphere

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_bn
      scenario: mild
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
