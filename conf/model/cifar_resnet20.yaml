defaults:
  - cifar
  - _self_

_target_: retta.models.cifar.from_cifar
name: cifar_resnet20
num_classes: ${oc.select:data.num_classes,10}
