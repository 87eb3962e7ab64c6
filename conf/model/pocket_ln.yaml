_target_: retta.models.factories.from_pocket
name: pocket_ln
checkpoint: null
top_layers: [blocks.3, norm]
# Chosen on the held-out corruptions; see docs/pocket.md.
lr: ${capped_rate:1e-3,${batch_size},32}
tuned:
  plpd_threshold: 0.2
  max_similarity: 0.4
