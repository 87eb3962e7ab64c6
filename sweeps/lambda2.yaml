# The weight of TCC. The values are ours; the paper gives this ablation only as a plot.
defaults:
  - config
  - _self_

output: results/runs/lambda2
rows:
  - method=retta method.estimator=ssm,eq15 method.lambda2=0.1,0.5,1,2,5

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_bn
      scenario: mild
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
