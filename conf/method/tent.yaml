name: tent
title: Tent
_target_: retta.Tent
default_lr: ${oc.select:model.tuned.tent.lr,${model.lr}}
learner:
  frozen: []
entropy: shannon  # or come
