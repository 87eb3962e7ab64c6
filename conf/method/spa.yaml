name: spa
title: SPA
table_rank: 200
_target_: retta.SPA
# The fallbacks are ResNet-50 GN's; none is published for BatchNorm.
default_lr: ${oc.select:model.tuned.spa.lr,${capped_rate:2.5e-3,${batch_size},32}}
learner:
  frozen: []
projector_rate: ${oc.select:model.tuned.spa.projector_rate,10}  # times lr
mask_share: ${oc.select:model.tuned.spa.mask_share,0.1}
noise_share: ${oc.select:model.tuned.spa.noise_share,0.1}
grid: null  # patches of noise along each side; null is 14
