name: aea
title: AEA
table_rank: 100
table_note: TEA and AEA publish no settings for ImageNet; these are ours.
_target_: retta.AEA
# Ours: AEA's CIFAR defaults under the shared optimizer and rate; none is published for ImageNet.
default_lr: ${oc.select:model.tuned.aea.lr,${model.lr}}
learner:
  frozen: []
energy_weight: 1.0
cosine_weight: 25.0
confidence_threshold: 0.99
