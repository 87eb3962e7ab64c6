name: tea
title: TEA
table_rank: 90
table_note: TEA and AEA publish no settings for ImageNet; these are ours.
quick_settings: [method.steps=2, method.buffer_size=20]
_target_: retta.TEA
default_lr: ${oc.select:model.tuned.tea.lr,1e-3}  # ours: TEA's CIFAR-10 rate; none is published for ImageNet
learner:
  optimizer: {_target_: torch.optim.Adam, _partial_: true}
buffer_size: 10000
restart_share: 0.05
steps: 20
step_size: 0.1
noise: 0.01
