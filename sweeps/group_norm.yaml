# A GroupNorm ResNet-20 on CIFAR-10, under label shift and at batch size 1.
# `retta train cifar_resnet20_gn` makes the weights.
defaults:
  - config
  - _self_

output: results/runs/group_norm
ledger: results/cells/group_norm.csv
rows:
  - scenario=label_shift samples=1280 method=source,tent,eata,sar,deyo,lame,roid,zerosiam,retta
  - scenario=batch_size_1 samples=400 method=source,tent,eata,sar,deyo,roid,zerosiam,retta

hydra:
  sweeper:
    params:
      data: cifar10
      tuned: results/tuned/group_norm.yaml
      corruption: "[gaussian_noise,defocus_blur,snow,contrast,pixelate]"
      seed: 0,1,2
      method.estimator: ssm
