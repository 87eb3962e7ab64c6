name: filter
title: Filter
_target_: retta.EntropyFilter
learner:
  frozen: []
entropy_threshold: 0.4  # of ln K
