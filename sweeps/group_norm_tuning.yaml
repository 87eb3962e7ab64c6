# The search behind group_norm.yaml: retta tune -cn group_norm_tuning
defaults:
  - config
  - _self_

output: results/runs/group_norm_tuning
ledger: results/cells/group_norm_tuning.csv
rows:
  - scenario=label_shift samples=1280 method=source
  - scenario=label_shift samples=1280 method=tent,eata,sar,deyo,roid,zerosiam,retta lr=interval(1e-5,1e-1)
  - scenario=label_shift samples=1280 method=lame method.neighbours=int(interval(1,63))
  - scenario=label_shift samples=1280 method=retta method.entropy_weight=0 method.tcc=false method.balance=match_norm method.ssm_fraction=1 lr=interval(1e-5,1e-1)
  - scenario=batch_size_1 samples=400 method=source
  - scenario=batch_size_1 samples=400 method=tent,eata,sar,deyo,zerosiam,retta lr=interval(1e-7,1e-3)
  - scenario=batch_size_1 samples=400 method=roid lr=interval(1e-4,1)
  - scenario=batch_size_1 samples=400 method=retta method.entropy_weight=0 method.tcc=false method.balance=match_norm method.ssm_fraction=1 lr=interval(1e-7,1e-3)

hydra:
  sweeper:
    params:
      data: cifar10
      model: cifar_resnet20_gn
      model.checkpoint: results/runs/models/cifar_gn.safetensors
      trials: 6
      tuned: results/tuned/group_norm.yaml
