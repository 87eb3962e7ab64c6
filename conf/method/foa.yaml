name: foa
title: FOA
table_rank: 130
quick_settings: [model=pocket_ln, method.source_samples=8, method.population=6]
_target_: retta.FOA
learner:
  adapt: none
source_samples: 2000  # the most clean images that are read, from data.clean
tokens: 3
discrepancy_weight: 0.4  # the authors take 0.2 on ImageNet-R
population: 27
