name: lame
title: LAME
_target_: retta.LAME
learner:
  adapt: none
affinity: ${oc.select:model.tuned.lame.affinity,knn}  # or rbf, linear
neighbours: ${oc.select:model.tuned.lame.neighbours,5}
