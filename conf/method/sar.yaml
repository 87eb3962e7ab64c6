name: sar
title: SAR
table_rank: 70
_target_: retta.SAR
default_lr: ${doubled_at_batch_1:${oc.select:model.tuned.sar.lr,${model.lr}},${batch_size}}
learner:
  frozen: ${model.top_layers}
entropy: shannon  # or come
entropy_threshold: 0.4  # of ln K
radius: 0.05
# Of ln K: 0.2 at 1,000 classes.
recovery_threshold: ${oc.select:model.tuned.sar.recovery_threshold,0.028952965460216792}
full_recovery: false
