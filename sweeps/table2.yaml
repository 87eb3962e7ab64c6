# Table 2: ResNet-50 (GN) and ViT-B under online label shift.
defaults:
  - config
  - _self_

output: results/runs/table2
rows:
  - method=source,memo,tent,eata,sar,deyo,tea
  - method=retta method.estimator=ssm,eq15
one_seed: [memo]  # it resets at every image, so a seed changes little but its views

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: resnet50_gn,vit_b_ln
      scenario: label_shift
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
