name: retta
title: ReTTA
_target_: retta.ReTTA
base: ${base}
default_lr: ${oc.select:base.default_lr,${model.lr}}
learner: ${oc.select:base.learner,null}
estimator: ssm  # or eq15, ssm_vr, sm, cd
directions: gaussian  # or rademacher, sphere
ssm: true
tcc: true
lambda1: null  # null: the balance of Eq. 18
lambda2: 1.0
fade_below: null  # fade SSM out in batches smaller than this
chunk: null  # inputs per score-matching pass; null suits the device
