defaults:
  - /method/eta@_here_
  - _self_

name: eata
title: EATA
table_rank: 60
quick_settings: [method.fisher_samples=16]
_target_: retta.EATA
fisher_weight: ${oc.select:model.tuned.eata.fisher_weight,2000}
fisher_samples: 2000  # clean images, from data.clean
