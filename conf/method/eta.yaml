name: eta
title: ETA
table_rank: 50
_target_: retta.ETA
default_lr: ${oc.select:model.tuned.${.name}.lr,${model.lr}}
learner:
  frozen: []
  optimizer: ${oc.select:model.tuned.optimizer,null}  # null is SGD with momentum 0.9
entropy: shannon  # or come
entropy_threshold: 0.4  # of ln K
max_similarity: ${oc.select:model.tuned.max_similarity,0.05}
