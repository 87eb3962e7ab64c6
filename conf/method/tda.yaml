# The settings for ImageNet; conf/model/clip.yaml has those for its variants.
name: tda
title: TDA
table_rank: 230
quick_settings: [method.views=4]
_target_: retta.TDA
learner:
  adapt: none
views: ${oc.select:model.tuned.tda.${data.name}.views,1}
share: 0.1  # of the views, those of lowest entropy
augmix: ${oc.select:model.tuned.tda.${data.name}.augmix,false}
alpha: ${oc.select:model.tuned.tda.${data.name}.alpha,2.0}
beta: ${oc.select:model.tuned.tda.${data.name}.beta,5.0}
capacity: 3  # images per class
negative_alpha: 0.117
negative_beta: 1.0
negative_capacity: 2
