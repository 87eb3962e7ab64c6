# The published ResNet-20 on CIFAR-10's generated corruptions, in three streams.
defaults:
  - config
  - _self_

output: results/runs/cifar10
ledger: results/cells/cifar10.csv
rows:
  - scenario=mild method=source,norm,tent,eata,sar,deyo,lame,t3a,roid,retta
  - scenario=continual,dirichlet method=source,norm,tent,eata,sar,deyo,lame,t3a,note,rotta,roid,retta

hydra:
  sweeper:
    params:
      data: cifar10
      tuned: results/tuned/cifar10.yaml
      samples: 384
      seed: 0,1,2
      method.estimator: ssm
