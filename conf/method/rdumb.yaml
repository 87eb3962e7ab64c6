defaults:
  - eta@base
  - _self_

name: rdumb
title: RDumb
_target_: retta.RDumb
default_lr: ${.base.default_lr}
learner: ${.base.learner}
period: 1000  # batches between resets
