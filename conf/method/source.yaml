name: source
title: Source
table_rank: 0
_target_: retta.Source
learner:
  adapt: none
