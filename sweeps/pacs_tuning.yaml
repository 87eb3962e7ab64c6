# The search behind pacs.yaml, with four candidates a method: retta tune -cn pacs_tuning
# It selects on corrupted photographs that the model was not trained on.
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
  - method=tent,sar lr=0.0316,0.316,1,3.16
  - method=eata method.fisher_samples=500 lr=0.0316,0.316,1,3.16
  - method=deyo,retta lr=0.00316,0.0316,0.316,1
  - method=roid lr=0.00316,0.0316,0.1,0.316
  - method=lame method.neighbours=1,2,5,38
  - method=t3a method.supports=2,7,14,27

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
      tuned: results/tuned/pacs.yaml
      method.estimator: ssm
