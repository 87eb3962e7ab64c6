name: rotta
title: RoTTA
table_rank: 160
quick_settings: [method.capacity=6, method.period=5]
_target_: retta.RoTTA
default_lr: ${oc.select:model.tuned.rotta.lr,1e-3}  # CIFAR's; the authors give none for ImageNet
learner:
  optimizer: {_target_: torch.optim.Adam, _partial_: true}
capacity: 64  # images in the bank
period: 64  # inputs between updates
statistics_rate: 0.05
teacher_momentum: 0.999
age_weight: 1.0
uncertainty_weight: 1.0
