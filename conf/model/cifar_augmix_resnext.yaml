# RobustBench's Hendrycks2020AugMix_ResNeXt, a ResNeXt-29.
defaults:
  - cifar_wrn28
  - _self_

name: cifar_augmix_resnext
