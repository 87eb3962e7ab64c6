# Appendix Table 9: batch size 1, with SSM not faded out.
defaults:
  - config
  - _self_

output: results/runs/appendix9
rows:
  - method=source,memo,tent,eata,sar,deyo
  - method=retta method.estimator=ssm,eq15
one_seed: [memo]  # it resets at every image, so a seed changes little but its views

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_gn,vit_b_ln
      scenario: batch_size_1
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
