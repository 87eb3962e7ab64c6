# The fallbacks are ResNet-50's.
defaults:
  - override /base@_global_.base: roid

name: asr
title: ASR
table_rank: 214
_target_: retta.ASR
base: ${base}  # the paper has roid and eta
default_lr: ${oc.select:model.tuned.asr.lr,2.5e-4}
learner:
  frozen: []
  optimizer: {_target_: torch.optim.SGD, _partial_: true, momentum: 0.9, nesterov: true}
start_level: ${oc.select:model.tuned.asr.${base.name}.start_level,0.5}  # α₀
level_rate: ${oc.select:model.tuned.asr.${base.name}.level_rate,0.15}  # μ₀
kept_share: 0.5  # r₀
reset_slope: ${oc.select:model.tuned.asr.${base.name}.reset_slope,20}  # r₁
penalty: 5.0  # λ₀
