_target_: retta.models.factories.from_pocket
name: pocket_ln
checkpoint: null
top_layers: [blocks.3, norm]
lr: ${capped_rate:1e-3,${batch_size},32}
tuned:
  max_similarity: null
