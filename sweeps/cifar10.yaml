# The published ResNet-20 on CIFAR-10's generated corruptions, in three streams. The continual one
# also has the variants of the score-matching study.
defaults:
  - config
  - _self_

output: results/runs/cifar10
ledger: results/cells/cifar10.csv
rows:
  - scenario=mild method=source,norm,tent,eata,sar,deyo,lame,t3a,roid,retta
  - scenario=continual,dirichlet method=source,norm,tent,eata,sar,deyo,lame,t3a,note,rotta,roid,retta
  - scenario=continual method=retta method.ssm=false
  - scenario=continual method=retta method.estimator=eq15
  - scenario=continual method=retta method.balance=match_norm method.ssm_fraction=0.3,1,3
  - scenario=continual method=retta method.entropy_weight=0 method.tcc=false method.balance=match_norm method.ssm_fraction=1
  - scenario=continual method=deyo cosines=6

hydra:
  sweeper:
    params:
      data: cifar10
      tuned: results/tuned/cifar10.yaml
      samples: 384
      seed: 0,1,2
