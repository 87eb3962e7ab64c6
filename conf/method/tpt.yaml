name: tpt
title: TPT
table_rank: 220
quick_settings: [model=clip, method.views=4, samples=4]
_target_: retta.TPT
default_lr: 5e-3
learner:
  adapt: none  # it tunes the prompt alone
  optimizer: {_target_: torch.optim.AdamW, _partial_: true, weight_decay: 0.01}
views: 64
share: 0.1  # of the views, those of lowest entropy
augmix: false  # the paper has it on for its fine-grained data sets
steps: 1
