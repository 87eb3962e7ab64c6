# Does ReTTA prevent collapse? ViT-Tiny at ViT-B's rate, under the two of eight corruptions on which
# DeYO collapsed with the images of imagenet-sample.
#
# The rule: a row prevents collapse if fewer of its runs are marked as collapsed than of DeYO's, by
# a two-sided sign test at p < 0.05 over the runs in which the two differ. Score matching does so
# if a ReTTA row passes that test against DeYO + TCC.
defaults:
  - config
  - _self_

output: results/runs/vit_tiny_collapse
ledger: results/cells/vit_tiny_collapse.csv
one_seed: [source]
rows:
  - method=source,deyo
  - method=retta method.ssm=false
  - method=retta method.estimator=ssm,eq15

hydra:
  sweeper:
    params:
      data: imagenet
      data.root: imagenet-val
      data.partial: true
      model: vit_b_ln
      model.name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
      model.normalization: native
      corruption: "[snow,contrast]"
      seed: range(5)
