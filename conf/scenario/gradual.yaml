# No reset, and each corruption rises from severity 1 to `severity` and falls again.
defaults:
  - mild
  - _self_

name: gradual
schedule: gradual
