name: tent
title: Tent
_target_: retta.Tent
learner:
  frozen: []
