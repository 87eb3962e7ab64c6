# The search behind pacs.yaml, on corrupted photographs that the model was not trained on:
# retta tune -cn pacs_tuning
defaults:
  - config
  - override /data: folder
  - _self_

data:
  root: ${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}
  clean: ${.root}
  list: results/runs/models/pacs.held_out.txt
output: results/runs/pacs_tuning
ledger: results/cells/pacs_tuning.csv
rows:
  - method=source,norm
  - method=tent,sar,deyo,roid,retta lr=interval(1e-4,1)
  - method=eata method.fisher_samples=500 lr=interval(1e-4,1)
  - method=lame method.neighbours=int(interval(1,63))
  - method=t3a method.supports=int(interval(1,200))
  - method=retta method.entropy_weight=0 method.tcc=false method.balance=match_norm method.ssm_fraction=1 lr=interval(1e-4,1)

hydra:
  sweeper:
    params:
      model: timm
      model.name: resnet18.a1_in1k
      model.num_classes: 7
      model.input.size: 112
      model.input.resize: 118
      model.checkpoint: results/runs/models/pacs.safetensors
      corruption: "[speckle_noise,gaussian_blur,spatter]"
      samples: 500
      trials: 6
      tuned: results/tuned/pacs.yaml
