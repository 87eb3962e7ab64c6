name: memo
title: MEMO
table_rank: 20
quick_settings: [method.views=2, samples=4]
_target_: retta.MEMO
default_lr: ${oc.select:model.tuned.memo.lr,2.5e-4}
learner:
  adapt: ${oc.select:model.tuned.memo.adapt,all}
  optimizer:  # without momentum
    _target_: ${oc.select:model.tuned.memo.optimizer,torch.optim.SGD}
    _partial_: true
    weight_decay: ${oc.select:model.tuned.memo.weight_decay,0}
views: 64
prior_strength: 16
