defaults:
  - _self_
  - override /model@_global_.model: custom

name: cifar100_c
_target_: retta.data.arrays.CifarC
root: ${in_data_root:CIFAR-100-C}
num_classes: 100
clean: null  # a folder of clean images, for EATA
