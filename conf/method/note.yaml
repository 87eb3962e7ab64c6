name: note
title: NOTE
table_rank: 150
quick_settings: [method.capacity=6, method.period=5]
_target_: retta.NOTE
default_lr: ${oc.select:model.tuned.note.lr,1e-4}
learner:
  optimizer:
    _target_: torch.optim.Adam
    _partial_: true
    weight_decay: ${oc.select:model.tuned.note.weight_decay,0}
capacity: 64  # inputs in the bank
period: 64  # inputs between updates
tolerance: 4.0  # k
statistics_rate: 0.01
