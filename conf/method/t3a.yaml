name: t3a
title: T3A
_target_: retta.T3A
learner:
  adapt: none
# Ours: the authors choose among 1, 5, 20, 50, 100 and all, which is null, on validation data.
supports: ${oc.select:model.tuned.t3a.supports,100}
