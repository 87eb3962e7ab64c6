# RobustBench's Hendrycks2020AugMix_WRN, a WideResNet-40-2.
defaults:
  - cifar_wrn28
  - _self_

name: cifar_augmix_wrn
