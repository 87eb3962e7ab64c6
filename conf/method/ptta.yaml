name: ptta
title: PTTA
table_rank: 212
_target_: retta.PTTA
base: ${base}  # which lends it its `learner`
default_lr: ${oc.select:model.tuned.ptta.${base.name}.lr,${oc.select:model.tuned.ptta.lr,${base.default_lr}}}
capacity: 1000  # kept inputs in the queue
partners: 1
weight: null  # α; null is 1 on Tent and 3 on the other bases
