name: norm
title: Norm
table_rank: 10
_target_: retta.Norm
learner:
  adapt: none
