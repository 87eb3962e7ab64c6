# @package _global_
defaults:
  - override /hydra/launcher: submitit_local

launcher:
  jobs: null  # the most at a time; null for one per GPU (only one with device=cuda:N), or else per core
  jobs_per_gpu: null  # at a time on each GPU; a machine with none counts as one
  split: false  # true makes a job of each domain that begins with a reset

hydra:
  launcher:
    submitit_folder: ${hydra.sweep.dir}
    timeout_min: 1000000
