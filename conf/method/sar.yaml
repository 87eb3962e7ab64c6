name: sar
title: SAR
_target_: retta.SAR
default_lr: ${doubled_at_batch_1:${oc.select:model.tuned.sar.lr,${model.lr}},${batch_size}}
learner:
  frozen: ${model.top_layers}
entropy: shannon  # or come
entropy_threshold: 0.4  # of ln K
radius: 0.05
recovery_threshold: 0.028952965460216792  # of ln K: 0.2 at 1,000 classes
full_recovery: false
