defaults:
  - _self_
  - override /model@_global_.model: resnet50_bn
  - override /corruption@_global_.corruption: none

name: imagenet_v2
_target_: retta.data.imagenet.ImageNet
root: ${in_data_root:imagenetv2-matched-frequency-format-val}
folders: [imagenetv2-matched-frequency-format-val]
images: 10000
clean: ${in_data_root:imagenet,ImageNet,ILSVRC2012}  # the validation set, for EATA
list: null  # a file of paths, for a subset
partial: false  # accept an incomplete copy
classes: null  # a file of the 1,000 classes, for folders named neither by id nor by number
