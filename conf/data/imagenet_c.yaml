defaults:
  - _self_
  - override /model@_global_.model: resnet50_bn

name: imagenet_c
_target_: retta.data.imagenet_c.ImageNetC
root: ${in_data_root:ImageNet-C,imagenet-c,imagenet_c,ImageNetC}
clean: ${in_data_root:imagenet,ImageNet,ILSVRC2012}  # the validation set, for EATA
list: null  # a file of paths, for a subset
partial: false  # accept an incomplete copy
classes: null  # a file of the model's classes, for a tree that is not of ImageNet's
