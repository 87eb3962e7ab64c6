name: zero
title: ZERO
table_rank: 240
quick_settings: [method.views=4]
_target_: retta.ZERO
learner:
  adapt: none
views: 64
share: 0.3  # of the views, those of lowest entropy
augmix: false
