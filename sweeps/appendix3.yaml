# Appendix Table 3: SSM and TCC, alone and together, mild scenario.
defaults:
  - config
  - _self_

output: results/runs/appendix3
rows:
  - method=deyo
  - method=retta method.ssm=false
  - method=retta method.estimator=ssm,eq15 method.tcc=false,true

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_bn
      scenario: mild
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
