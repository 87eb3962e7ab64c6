# Table 5: natural shifts. The paper does not name its ViT-B checkpoint here.
defaults:
  - config
  - _self_

output: results/runs/table5
rows:
  - data=imagenet_r model=resnet50_gn,vit_b_ln method=source,tent,tea,eata,sar,deyo
  - data=imagenet_r model=resnet50_gn,vit_b_ln method=retta base=eata,sar,deyo
  - data=imagenet_v2,imagenet_sketch model=resnet50_bn method=source,tent,tea,eata,sar,deyo
  - data=imagenet_v2,imagenet_sketch model=resnet50_bn method=retta base=eata,sar,deyo

hydra:
  sweeper:
    params:
      corruption: none
      scenario: mild
      precision: tf32_conv
      seed: 0,1,2
