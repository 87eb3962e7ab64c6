defaults:
  - custom
  - _self_

_target_: retta.models.factories.from_hub
name: ???
num_classes: null
