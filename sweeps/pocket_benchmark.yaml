# Most methods on the pocket benchmark. ETA is RDumb here, as no stream is long enough for a reset.
# Compare only rows with the same `samples`, since each such part has its own Source.
defaults:
  - config
  - _self_

output: results/runs/pocket_benchmark
rows:
  - model=pocket_bn method=source,norm,tent,eata,sar,deyo,aea,lame,cotta,rdumb,roid,spa,zerosiam,retta
  - model=pocket_bn method=tent,eata,sar,deyo method.entropy=come
  - model=pocket_bn method=source,deyo,tea samples=256
  - model=pocket_bn method=source,memo samples=32
  - model=pocket_gn,pocket_ln scenario=label_shift method=source,tent,eata,sar,deyo,aea,lame,cotta,rdumb,roid,spa,zerosiam,retta
  - model=pocket_gn,pocket_ln scenario=label_shift method=tent,eata,sar,deyo method.entropy=come
  - model=pocket_gn,pocket_ln scenario=label_shift method=source,deyo,tea samples=256
  - model=pocket_gn,pocket_ln scenario=label_shift method=source,memo samples=32
  - model=pocket_gn,pocket_ln scenario=batch_size_1 method=source,tent,eata,sar,deyo,aea,cotta,rdumb,roid,spa,zerosiam,retta samples=128
  - model=pocket_gn,pocket_ln scenario=batch_size_1 method=tent,eata,sar,deyo method.entropy=come samples=128

hydra:
  sweeper:
    params:
      data: pocket
      samples: 1280
      seed: 0,1,2
      method.estimator: ssm
