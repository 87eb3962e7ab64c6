name: cmf
title: CMF
table_rank: 190
quick_settings: [method.window=2]
_target_: retta.CMF
default_lr: ${oc.select:model.tuned.cmf.lr,2.5e-4}
learner:
  optimizer:
    _target_: ${oc.select:model.tuned.cmf.optimizer,torch.optim.SGD}
    _partial_: true
    momentum: ${oc.select:model.tuned.cmf.momentum,0.9}
    nesterov: ${oc.select:model.tuned.cmf.nesterov,true}
source_pull: 0.01  # 1 − a
filter_pull: 0.01  # 1 − g
process_noise: 0.005
prior_correction: true
window: 64  # inputs per update at batch size 1
