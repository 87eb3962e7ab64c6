# Any function or class that returns a torch.nn.Module; other keys are its arguments.
_target_: ???
checkpoint: null
checkpoint_part: null  # which copy of the weights, such as state_dict_ema
output: null  # the position or key of the logits, if the model returns several tensors
normalization: native
input:  # null: the published weights', or else a guess that the run prints
  size: null
  resize: null
  interpolation: null
  mean: null
  std: null
lr: ${capped_rate:2.5e-4,${batch_size},32}  # ResNet's; the papers give ViT-B 1e-3
top_layers: auto  # or a list of submodule names
tuned:
  max_similarity: null  # scaled to the class count
