defaults:
  - eta@base
  - _self_

name: rdumb
title: RDumb
table_rank: 170
quick_settings: [method.period=2]
_target_: retta.RDumb
period: 1000  # batches between resets
