defaults:
  - eta@base
  - _self_

name: rdumb
title: RDumb
_target_: retta.RDumb
period: 1000  # batches between resets
