# PeTTA's benchmark: RoTTA's stream and order of corruptions on CIFAR-10-C, 20 times over.
defaults:
  - config
  - _self_

output: results/runs/cifar_recurring
rows:
  - method=source,rotta

hydra:
  sweeper:
    params:
      data: cifar10_c
      scenario: recurring
      corruption: >-
        [motion_blur,snow,fog,shot_noise,defocus_blur,contrast,zoom_blur,brightness,frost,
        elastic_transform,glass_blur,gaussian_noise,pixelate,jpeg_compression,impulse_noise]
