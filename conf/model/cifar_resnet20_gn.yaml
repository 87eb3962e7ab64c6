# ResNet-20 with GroupNorm, as `retta train cifar_resnet20_gn` makes it.
defaults:
  - custom
  - _self_

_target_: retta.models.cifar.from_cifar
name: cifar_resnet20_gn
num_classes: ${oc.select:data.num_classes,10}
top_layers: []
