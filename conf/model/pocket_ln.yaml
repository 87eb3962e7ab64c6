_target_: retta.models.factories.from_pocket
name: pocket_ln
checkpoint: null
top_layers: [blocks.3, norm]
lr: ${capped_rate:1e-3,${batch_size},32}
tuned:  # the best of sweeps/pocket_tuning.yaml
  tent: {lr: "${capped_rate:1e-4,${batch_size},32}"}
  eata: {lr: "${capped_rate:1e-3,${batch_size},32}"}
  eta: ${.eata}
  sar: {lr: "${capped_rate:1e-4,${batch_size},32}"}
  deyo: {lr: "${capped_rate:1e-3,${batch_size},32}"}
  aea: {lr: "${capped_rate:1e-4,${batch_size},32}"}
  cotta: {lr: "${capped_rate:1e-4,${batch_size},32}"}
  spa: {lr: "${capped_rate:1e-4,${batch_size},32}"}
  zerosiam: {lr: "${capped_rate:3e-2,${batch_size},32}"}
  tea: {lr: "${capped_rate:1e-4,${batch_size},32}"}
  roid: {lr: 1e-4}  # unscaled: it gathers single images into batches
  memo: {lr: 1e-4}
  lame: {affinity: rbf, neighbours: 5}
  plpd_threshold: 0.2
  max_similarity: null  # 0.5 for ten classes
