name: t3a
title: T3A
table_rank: 120
_target_: retta.T3A
learner:
  adapt: none
# Ours: the authors choose among 1, 5, 20, 50, 100 and all, which is null, on validation data.
supports: ${oc.select:model.tuned.t3a.supports,100}
source_samples: null  # not in the paper: labelled clean inputs whose class means join the supports
