name: filter
title: Filter
table_rank: 40
_target_: retta.EntropyFilter
default_lr: ${oc.select:model.tuned.filter.lr,${model.lr}}
learner:
  frozen: []
  optimizer: ${oc.select:model.tuned.optimizer,null}  # null is SGD with momentum 0.9
entropy: shannon  # or come
entropy_threshold: 0.4  # of ln K
