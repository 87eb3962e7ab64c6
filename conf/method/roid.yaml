name: roid
title: ROID
table_rank: 180
quick_settings: [method.window=2]
_target_: retta.ROID
default_lr: ${oc.select:model.tuned.roid.lr,2.5e-4}  # ResNet-50's; none is published for ViT
learner:
  optimizer:
    _target_: ${oc.select:model.tuned.roid.optimizer,torch.optim.SGD}
    _partial_: true
    momentum: ${oc.select:model.tuned.roid.momentum,0.9}
    nesterov: ${oc.select:model.tuned.roid.nesterov,true}
source_pull: 0.01
prior_correction: true
window: 64  # inputs per update at batch size 1
