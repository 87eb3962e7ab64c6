defaults:
  - custom
  - _self_

_target_: retta.models.factories.from_timm
name: ???
num_classes: null
