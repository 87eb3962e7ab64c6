# The search behind group_norm.yaml, with five candidates a method: retta tune -cn group_norm_tuning
defaults:
  - config
  - _self_

output: results/runs/group_norm_tuning
ledger: results/cells/group_norm_tuning.csv
rows:
  - scenario=label_shift samples=1280 method=source
  - scenario=label_shift samples=1280 method=tent,sar,deyo,retta lr=3.16e-8,3.16e-7,3.16e-6,3.16e-4,3.16e-3
  - scenario=label_shift samples=1280 method=eata lr=3.16e-5,3.16e-4,1e-3,1.78e-3,3.16e-3
  - scenario=label_shift samples=1280 method=roid lr=3.16e-7,3.16e-6,3.16e-5,1e-4,3.16e-4
  - scenario=label_shift samples=1280 method=zerosiam lr=3.16e-4,1e-3,1.78e-3,3.16e-3,1e-2
  - scenario=label_shift samples=1280 method=lame method.neighbours=5,13,24,38,63
  - scenario=batch_size_1 samples=400 method=source
  - scenario=batch_size_1 samples=400 method=tent lr=3.16e-7,3.16e-6,1e-5,3.16e-5,1e-4
  - scenario=batch_size_1 samples=400 method=deyo,retta lr=3.16e-8,3.16e-7,3.16e-6,1e-5,3.16e-5
  - scenario=batch_size_1 samples=400 method=sar lr=3.16e-6,1e-5,3.16e-5,1e-4,3.16e-4
  - scenario=batch_size_1 samples=400 method=eata,zerosiam lr=1e-5,3.16e-5,1e-4,3.16e-4,1e-3
  - scenario=batch_size_1 samples=400 method=roid lr=1e-5,1e-4,1e-3,1e-2,0.1

hydra:
  sweeper:
    params:
      data: cifar10
      model: cifar_resnet20_gn
      model.checkpoint: results/runs/models/cifar_gn.safetensors
      corruption: "[speckle_noise,gaussian_blur,spatter]"
      tuned: results/tuned/group_norm.yaml
      method.estimator: ssm
