# A ResNet-18 that was fine-tuned on PACS's photographs meets its other three domains, with the
# variants of the score-matching study. `retta train resnet18.a1_in1k` makes the weights.
defaults:
  - config
  - _self_

output: results/runs/pacs
ledger: results/cells/pacs.csv
rows:
  - method=source,norm,tent,sar,deyo,lame,t3a,roid,retta
  - method=eata data.clean=photo
  - method=retta method.ssm=false
  - method=retta method.estimator=eq15
  - method=retta method.balance=match_norm method.ssm_fraction=0.3,1,3
  - method=retta method.entropy_weight=0 method.tcc=false method.balance=match_norm method.ssm_fraction=1
  - method=deyo cosines=4

hydra:
  sweeper:
    params:
      data: pacs
      tuned: results/tuned/pacs.yaml
      domain: "[art_painting,cartoon,sketch]"
      samples: 500
      seed: 0,1,2
