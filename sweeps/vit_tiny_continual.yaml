# How do the methods rank with 1,000 classes? ViT-Tiny meets the 15 corruptions without a reset, and
# each method has its published settings for ViT-B, untuned. ReCAP's region is the exception, since
# ViT-B's keeps no input here.
#
# The rule: a method is ahead of another if the 95% interval of their difference, over the images,
# is above zero. Only such pairs are said to be in or out of the published order.
defaults:
  - config
  - _self_

output: results/runs/vit_tiny_continual
ledger: results/cells/vit_tiny_continual.csv
rows:
  - method=source,tent,sar,deyo,roid,ptta,rem
  - method=retta method.estimator=ssm,eq15
  - method=eata method.fisher_samples=1000
  - method=recap method.scale=null
  - method=imse,foa

hydra:
  sweeper:
    params:
      data: imagenet_c
      data.root: imagenet-val-c
      data.clean: imagenet-sample
      data.partial: true
      model: vit_b_ln
      model.name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
      model.normalization: native
      scenario: continual
      samples: 640
