# The settings for ImageNet; sweeps/clip_variants.yaml has those for its variants.
name: tda
title: TDA
_target_: retta.TDA
learner:
  adapt: none
views: 1
share: 0.1  # of the views, those of lowest entropy
augmix: false
alpha: 2.0
beta: 5.0
capacity: 3  # images per class
negative_alpha: 0.117
negative_beta: 1.0
negative_capacity: 2
