_target_: retta.models.factories.from_pocket
name: pocket_gn
checkpoint: null
top_layers: [layer4]
lr: ${capped_rate:1e-3,${batch_size},32}
tuned:
  max_similarity: null
