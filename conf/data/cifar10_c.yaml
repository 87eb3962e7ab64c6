defaults:
  - _self_
  - override /model@_global_.model: cifar_wrn28

name: cifar10_c
_target_: retta.data.arrays.CifarC
root: ${in_data_root:CIFAR-10-C}
num_classes: 10
clean: ${in_data_root:cifar-10-batches-py}  # CIFAR's own test images, for EATA and lifelong streams
classes: null  # a file of the model's classes, if `clean` has class folders that sort otherwise
