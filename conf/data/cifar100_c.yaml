defaults:
  - _self_
  - override /model@_global_.model: cifar_augmix_resnext

name: cifar100_c
_target_: retta.data.arrays.CifarC
root: ${in_data_root:CIFAR-100-C}
num_classes: 100
clean: ${in_data_root:cifar-100-python}  # CIFAR's own test images, for EATA and lifelong streams
classes: null  # a file of the model's classes, if `clean` has class folders that sort otherwise
