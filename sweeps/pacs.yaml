# A ResNet-18 that was fine-tuned on PACS's photographs meets its other three domains.
# `retta train resnet18.a1_in1k` makes the weights.
defaults:
  - config
  - _self_

output: results/runs/pacs
ledger: results/cells/pacs.csv
rows:
  - method=source,norm,tent,sar,deyo,lame,t3a,roid,retta
  - method=eata data.clean=photo

hydra:
  sweeper:
    params:
      data: pacs
      tuned: results/tuned/pacs.yaml
      domain: "[art_painting,cartoon,sketch]"
      samples: 500
      seed: 0,1,2
      method.estimator: ssm
