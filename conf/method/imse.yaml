name: imse
title: IMSE
table_rank: 215
quick_settings: [model=pocket_ln, method.source_samples=16, method.shift_threshold=0.05]
_target_: retta.IMSE
default_lr: ${oc.select:model.tuned.imse.lr,${lookup:${scenario.name},{continual:7e-3},3e-3}}
learner:
  adapt: none  # it adapts singular values alone
  optimizer: {_target_: torch.optim.Adam, _partial_: true}
diversity_weight: 50
entropy_threshold: 0.4  # of ln K
radius: 0.05
shift_threshold: ${lookup:${scenario.name},{continual:0.05,gradual:0.02},null}  # τ; null retrieves nothing
library_size: 1000  # earlier domains
source_samples: 2000  # for retrieval: the most clean images that are read, from data.clean
