_target_: retta.models.factories.from_pocket
name: pocket_gn
checkpoint: null
top_layers: [layer4]
lr: ${capped_rate:1e-3,${batch_size},32}
tuned:  # the best of sweeps/pocket_tuning.yaml
  tent: {lr: "${capped_rate:1e-4,${batch_size},32}"}
  eata: {lr: "${capped_rate:1e-3,${batch_size},32}"}
  eta: ${.eata}
  sar: {lr: "${capped_rate:1e-4,${batch_size},32}"}
  deyo: {lr: "${capped_rate:1e-3,${batch_size},32}"}
  plpd_threshold: 0.2
  max_similarity: null  # 0.5 for ten classes
