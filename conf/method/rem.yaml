# The code's settings for continual streams, and the paper's for the "wild" ones.
name: rem
title: REM
table_rank: 213
quick_settings: [model=pocket_ln]
_target_: retta.REM
default_lr: ${oc.select:model.tuned.rem.lr,1e-3}
learner:
  frozen: ${model.top_layers}
  optimizer:
    _target_: ${choose:${scenario.wild},torch.optim.SGD,torch.optim.Adam}
    _partial_: true
    momentum: ${choose:${scenario.wild},0.9,null}
passes: 3
hidden_share: 0.1  # of the patches, more in each pass
rank_weight: ${choose:${scenario.wild},0.5,1.0}  # λ
margin: 0.0  # of ln K
