name: lame
title: LAME
_target_: retta.LAME
learner:
  adapt: none
affinity: knn  # or rbf, linear
neighbours: 5
