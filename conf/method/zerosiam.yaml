name: zerosiam
title: ZeroSiam
table_rank: 210
_target_: retta.ZeroSiam
# The fallbacks are ResNet-50 GN's; none is published for BatchNorm.
default_lr: ${doubled_at_batch_1:${oc.select:model.tuned.zerosiam.lr,${capped_rate:2.5e-3,${batch_size},32}},${batch_size}}
learner:
  frozen: []
projector_rate: ${oc.select:model.tuned.zerosiam.projector_rate,10}  # times lr
