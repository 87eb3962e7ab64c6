# What each of ReTTA's terms adds to DeYO on the pocket benchmark. Read it with `report --against`.
defaults:
  - config
  - _self_

output: results/runs/ssm_study
rows:
  - model=pocket_bn method=deyo
  - model=pocket_bn method=retta method.ssm=false
  - model=pocket_bn method=retta method.estimator=ssm,eq15
  - model=pocket_bn method=retta method.estimator=ssm method.balance=match_norm method.ssm_fraction=0.3,1
  - model=pocket_gn,pocket_ln scenario=label_shift method=deyo
  - model=pocket_gn,pocket_ln scenario=label_shift method=retta method.ssm=false
  - model=pocket_gn,pocket_ln scenario=label_shift method=retta method.estimator=ssm,eq15
  - model=pocket_gn,pocket_ln scenario=label_shift method=retta method.estimator=ssm method.balance=match_norm method.ssm_fraction=0.3,1

hydra:
  sweeper:
    params:
      data: pocket
      samples: 1280
      seed: 0,1,2
