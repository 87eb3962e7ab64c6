name: cotta
title: CoTTA
_target_: retta.CoTTA
default_lr: ${oc.select:model.tuned.cotta.lr,0.01}
learner:
  adapt: all
  optimizer: {_target_: torch.optim.SGD, _partial_: true, momentum: 0.9, nesterov: true}
confidence_threshold: 0.1
views: 32
teacher_momentum: 0.999
restore_share: 0.001
