# No reset, and the clean set after each corruption.
defaults:
  - mild
  - _self_

name: lifelong
schedule: lifelong
