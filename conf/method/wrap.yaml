# Another code base's method, as it is. The factory's other parameters are settings here too.
name: wrap
title: Wrapped
_target_: retta.wrap
factory: ???  # module.function: from the model to something that adapts and returns logits
learner:
  adapt: none  # the factory chooses
