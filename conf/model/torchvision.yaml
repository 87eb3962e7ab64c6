defaults:
  - custom
  - _self_

_target_: retta.models.factories.from_torchvision
name: ???
weights: IMAGENET1K_V1
num_classes: null
