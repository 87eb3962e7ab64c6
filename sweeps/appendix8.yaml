# Appendix Table 8: cost. Read it with `retta report results/runs/appendix8 --table cost`.
defaults:
  - config
  - _self_

output: results/runs/appendix8
rows:
  - method=source,memo,tent,eata,sar,deyo,tea,aea
  - method=retta method.estimator=ssm,eq15
one_seed: [memo]  # it resets at every image, so a seed changes little but its views

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_bn
      scenario: mild
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
      corruption: gaussian_noise
