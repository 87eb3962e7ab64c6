name: norm
title: Norm
_target_: retta.Norm
learner:
  adapt: none
