name: foa
title: FOA
_target_: retta.FOA
learner:
  adapt: none
source_samples: 2000  # the most clean images that are read, from data.clean
tokens: 3
discrepancy_weight: 0.4  # the authors take 0.2 on ImageNet-R
population: 27
