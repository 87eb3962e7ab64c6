# One stream in which the corruptions are interleaved.
defaults:
  - mild
  - _self_

name: mixed
schedule: mixed
wild: true
