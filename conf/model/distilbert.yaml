_target_: retta.models.factories.from_text_hub
checkpoint: ???  # the folder that `retta train distilbert` wrote, or a name on the hub
max_tokens: 128
lr: ${linear_rate:1e-3,${batch_size},64}  # ours: the paper gives none for text, so this is ViT's
top_layers: []
tuned:
  lambda1: 1  # appendix D
  estimator: ssm  # the evidence for eq15 is from images
  max_similarity: null
