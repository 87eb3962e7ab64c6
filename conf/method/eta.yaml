name: eta
title: ETA
_target_: retta.ETA
learner:
  frozen: []
entropy_threshold: 0.4  # of ln K
max_similarity: ${oc.select:model.tuned.max_similarity,0.05}
