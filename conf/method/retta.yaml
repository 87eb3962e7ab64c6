name: retta
title: ReTTA
table_rank: 250
_target_: retta.ReTTA
base: ${base}  # which lends it `default_lr` and `learner`
# eq15, ssm, ssm_vr, sm or cd. The model's choice makes no other cell if score matching is off.
estimator: ${choose:${.ssm},${oc.select:model.tuned.estimator,eq15},ssm}
directions: gaussian  # or rademacher, sphere
ssm: true
tcc: true
balance: paper  # Eq. 18; or match_norm
ssm_fraction: 0.3  # for match_norm: the length of λ₁·g_SSM over that of g_H
lambda1: ${oc.select:model.tuned.lambda1,null}  # a number replaces the balance
lambda2: 1.0
entropy_weight: null  # a factor on the base's loss; 0 leaves it out
fade_below: null  # fade SSM out in batches smaller than this
chunk: null  # inputs per score-matching pass; null suits the device
