# The search behind the pocket models' settings: six candidates a method, on held-out corruptions.
# A tie goes to the smaller rate. Smaller batches were not searched. ETA and RDumb take EATA's
# winners, and ReTTA and COME their base's.
defaults:
  - config
  - _self_

output: results/runs/pocket_tuning
rows:
  - model=pocket_bn method=tent,sar,aea,cotta,roid,spa,zerosiam lr=1e-4,3e-4,1e-3,3e-3,1e-2,3e-2
  - model=pocket_bn method=eata lr=1e-3,5e-3,2.5e-2 method.max_similarity=0.5,0.9
  - model=pocket_bn method=deyo lr=1e-3,5e-3,2.5e-2 method.plpd_threshold=0.2,0.5
  - model=pocket_bn method=lame method.affinity=knn,rbf method.neighbours=1,3,5
  - model=pocket_bn method=tea lr=1e-4,3e-4,1e-3,3e-3,1e-2,3e-2 samples=256
  - model=pocket_bn method=memo lr=1e-4,3e-4,1e-3,3e-3,1e-2,3e-2 samples=32
  - model=pocket_gn,pocket_ln scenario=label_shift method=tent,sar,aea,cotta,roid,spa,zerosiam lr=1e-4,3e-4,1e-3,3e-3,1e-2,3e-2
  - model=pocket_gn,pocket_ln scenario=label_shift method=eata lr=1e-3,5e-3,2.5e-2 method.max_similarity=0.5,0.9
  - model=pocket_gn,pocket_ln scenario=label_shift method=deyo lr=1e-3,5e-3,2.5e-2 method.plpd_threshold=0.2,0.5
  - model=pocket_gn,pocket_ln scenario=label_shift method=lame method.affinity=knn,rbf method.neighbours=1,3,5
  - model=pocket_gn,pocket_ln scenario=label_shift method=tea lr=1e-4,3e-4,1e-3,3e-3,1e-2,3e-2 samples=256
  - model=pocket_gn,pocket_ln scenario=label_shift method=memo lr=1e-4,3e-4,1e-3,3e-3,1e-2,3e-2 samples=32

hydra:
  sweeper:
    params:
      data: pocket
      corruption: holdout
      samples: 2560
