# Does Tent collapse on the GroupNorm network? At its default rate, on all 10,000 images.
defaults:
  - config
  - _self_

output: results/runs/group_norm_collapse
ledger: results/cells/group_norm_collapse.csv
rows:
  - method=source,tent scenario=label_shift,batch_size_1

hydra:
  sweeper:
    params:
      data: cifar10
      model: cifar_resnet20_gn
      model.checkpoint: results/runs/models/cifar_gn.safetensors
      corruption: speckle_noise
