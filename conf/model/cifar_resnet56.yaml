defaults:
  - cifar_resnet20
  - _self_

name: cifar_resnet56
