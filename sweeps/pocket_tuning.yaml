# The search behind the pocket models' rates and thresholds, on the held-out corruptions.
defaults:
  - config
  - _self_

output: results/runs/pocket_tuning
rows:
  - model=pocket_bn method=deyo lr=3e-4,1e-3,3e-3,1e-2 method.plpd_threshold=0.2,0.5
  - model=pocket_gn,pocket_ln scenario=label_shift method=deyo lr=3e-4,1e-3,3e-3,1e-2 method.plpd_threshold=0.2,0.5

hydra:
  sweeper:
    params:
      data: pocket
      corruption: holdout
      samples: 2500
