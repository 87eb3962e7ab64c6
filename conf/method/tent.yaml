name: tent
title: Tent
table_rank: 30
_target_: retta.Tent
default_lr: ${oc.select:model.tuned.tent.lr,${model.lr}}
learner:
  frozen: []
  optimizer: ${oc.select:model.tuned.optimizer,null}  # null is SGD with momentum 0.9
entropy: shannon  # or come
