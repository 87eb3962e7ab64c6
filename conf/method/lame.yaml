name: lame
title: LAME
table_rank: 110
_target_: retta.LAME
learner:
  adapt: none
affinity: ${oc.select:model.tuned.lame.affinity,rbf}  # or knn, linear
neighbours: ${oc.select:model.tuned.lame.neighbours,5}
symmetric: false  # for knn
