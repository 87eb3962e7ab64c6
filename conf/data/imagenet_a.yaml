defaults:
  - _self_
  - override /model@_global_.model: resnet50_bn
  - override /corruption@_global_.corruption: none

name: imagenet_a
_target_: retta.data.imagenet.ImageNet
root: ${in_data_root:imagenet-a}
folders: [imagenet-a]
images: 7500
subset: imagenet_a
clean: ${in_data_root:imagenet,ImageNet,ILSVRC2012}  # the validation set, for EATA
list: null  # a file of paths, for a subset
partial: false  # accept an incomplete copy
classes: null  # a file of the 1,000 classes, for folders named neither by id nor by number
