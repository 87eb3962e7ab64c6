# A GroupNorm ResNet-20 on CIFAR-10, under label shift and at batch size 1, with the variants of
# the score-matching study. `retta train cifar_resnet20_gn` makes the weights.
defaults:
  - config
  - _self_

output: results/runs/group_norm
ledger: results/cells/group_norm.csv
rows:
  - scenario=label_shift samples=1280 method=source,tent,eata,sar,deyo,lame,roid,zerosiam,retta
  - scenario=label_shift samples=1280 method=retta method.ssm=false
  - scenario=label_shift samples=1280 method=retta method.estimator=eq15
  - scenario=label_shift samples=1280 method=retta method.balance=match_norm method.ssm_fraction=0.3,1,3
  - scenario=label_shift samples=1280 method=retta method.entropy_weight=0 method.tcc=false method.balance=match_norm method.ssm_fraction=1
  - scenario=label_shift samples=1280 method=deyo cosines=4
  - scenario=batch_size_1 samples=400 method=source,tent,eata,sar,deyo,roid,zerosiam,retta
  - scenario=batch_size_1 samples=400 method=retta method.ssm=false
  - scenario=batch_size_1 samples=400 method=retta method.estimator=eq15
  - scenario=batch_size_1 samples=400 method=retta method.balance=match_norm method.ssm_fraction=0.3,1,3
  - scenario=batch_size_1 samples=400 method=retta method.entropy_weight=0 method.tcc=false method.balance=match_norm method.ssm_fraction=1
  - scenario=batch_size_1 samples=400 method=deyo cosines=10

hydra:
  sweeper:
    params:
      data: cifar10
      tuned: results/tuned/group_norm.yaml
      corruption: "[gaussian_noise,defocus_blur,snow,contrast,pixelate]"
      seed: 0,1,2
