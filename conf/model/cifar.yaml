# Your own CIFAR network, with the settings of the field's CIFAR-C benchmark.
defaults:
  - custom
  - _self_

lr: 1e-3
top_layers: []
tuned:
  batch_size: 200
  optimizer: {_target_: torch.optim.Adam, _partial_: true}  # but SAR keeps SGD
  plpd_threshold: 0.2
  max_similarity: ${by_classes:${oc.select:data.num_classes,10},0.4,0.1}
  eata: {fisher_weight: 1}
  sar:
    recovery_threshold: ${in_max_entropies:0.2,${oc.select:data.num_classes,10}}
  roid: {lr: 1e-3, optimizer: torch.optim.Adam, momentum: null, nesterov: null}
  cmf: ${.roid}
  cotta:
    lr: 1e-3
    optimizer: torch.optim.Adam
    momentum: null
    nesterov: null
    confidence_threshold: ${by_classes:${oc.select:data.num_classes,10},0.92,0.72}
    restore_share: 0.01
    symmetric: false
  note: {weight_decay: 5e-4}
