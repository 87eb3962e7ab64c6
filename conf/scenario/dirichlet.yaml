# Labels that are correlated in time, and no reset.
defaults:
  - mild
  - _self_

name: dirichlet
batch_size: 64
wild: true
order: dirichlet
concentration: 0.1  # the smaller, the longer each class lasts
schedule: continual
