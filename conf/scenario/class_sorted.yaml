# Each domain class by class, and no reset.
defaults:
  - mild
  - _self_

name: class_sorted
wild: true
order: class_sorted
schedule: continual
