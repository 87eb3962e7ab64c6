name: cotta
title: CoTTA
table_rank: 140
quick_settings: [method.views=2]
_target_: retta.CoTTA
default_lr: ${oc.select:model.tuned.cotta.lr,0.01}
learner:
  adapt: ${oc.select:model.tuned.cotta.adapt,all}
  optimizer:
    _target_: ${oc.select:model.tuned.cotta.optimizer,torch.optim.SGD}
    _partial_: true
    momentum: ${oc.select:model.tuned.cotta.momentum,0.9}
    nesterov: ${oc.select:model.tuned.cotta.nesterov,true}
confidence_threshold: ${oc.select:model.tuned.cotta.confidence_threshold,0.1}
views: 32
teacher_momentum: 0.999
restore_share: ${oc.select:model.tuned.cotta.restore_share,0.001}
symmetric: ${oc.select:model.tuned.cotta.symmetric,true}  # false for one-way cross-entropy
