# @package _global_
defaults:
  - override /hydra/launcher: submitit_local

launcher:
  jobs: null  # at a time; null for one per GPU, or else one per core
  split: false  # true makes a job of each domain that begins with a reset

hydra:
  launcher:
    submitit_folder: ${hydra.sweep.dir}
    timeout_min: 1000000
