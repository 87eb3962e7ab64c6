name: zero
title: ZERO
_target_: retta.ZERO
learner:
  adapt: none
views: 64
share: 0.3  # of the views, those of lowest entropy
augmix: false
