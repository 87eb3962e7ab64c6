name: deyo
title: DeYO
table_rank: 80
_target_: retta.DeYO
default_lr: ${doubled_at_batch_1:${oc.select:model.tuned.deyo.lr,${model.lr}},${batch_size}}
learner:
  frozen: ${model.top_layers}
  optimizer: ${oc.select:model.tuned.optimizer,null}  # null is SGD with momentum 0.9
entropy: shannon  # or come
entropy_threshold: 0.5  # of ln K
entropy_margin: 0.4  # of ln K
# The model may have one for the method that runs, such as PTTA on this base.
plpd_threshold: ${oc.select:model.tuned.${method.name}.plpd_threshold,${oc.select:model.tuned.plpd_threshold,${choose:${scenario.wild},0.2,0.3}}}
