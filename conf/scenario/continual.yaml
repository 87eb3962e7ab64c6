# One corruption after another, with no reset.
defaults:
  - mild
  - _self_

name: continual
schedule: continual
