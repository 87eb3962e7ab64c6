# The fallbacks are ResNet-50 GN's; none is published for BatchNorm.
name: recap
title: ReCAP
table_rank: 211
quick_settings: [method.source_samples=16]
_target_: retta.ReCAP
default_lr: ${doubled_at_batch_1:${oc.select:model.tuned.recap.lr,${model.lr}},${batch_size}}
learner:
  frozen: ${model.top_layers}
variance: null  # a .npy file; null measures it on clean inputs, from data.clean
source_samples: 500
variance_quantile: ${oc.select:model.tuned.recap.variance_quantile,0.8}  # ours: the cap of a measured one
scale: ${oc.select:model.tuned.recap.scale,null}  # τ; null suits it to the head
entropy_threshold: ${oc.select:model.tuned.recap.entropy_threshold,0.8}  # of ln K
entropy_margin: ${oc.select:model.tuned.recap.entropy_margin,0.8}  # of ln K
max_weight: ${lookup:${batch_size},{1:5},${oc.select:model.tuned.recap.max_weight,3}}
instability_weight: 0.5  # λ
plpd_threshold: 0.2  # null for the paper's plain ReCAP
recovery_threshold: 0.028952965460216792  # of ln K: 0.2 at 1,000 classes
