name: source
title: Source
_target_: retta.Source
learner:
  adapt: none
