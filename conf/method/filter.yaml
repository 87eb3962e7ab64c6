name: filter
title: Filter
_target_: retta.EntropyFilter
default_lr: ${oc.select:model.tuned.filter.lr,${model.lr}}
learner:
  frozen: []
entropy: shannon  # or come
entropy_threshold: 0.4  # of ln K
