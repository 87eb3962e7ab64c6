# Does score matching cure a collapse? Tuning leaves DeYO a rate too small to move the network, so
# each stream has the largest rate of group_norm_tuning.yaml here, at which DeYO does harm on the
# held-out corruptions.
defaults:
  - config
  - _self_

output: results/runs/group_norm_ssm
ledger: results/cells/group_norm_ssm.csv
rows:
  - scenario=label_shift samples=1280 lr=3.16e-7 method=deyo cosines=4
  - scenario=batch_size_1 samples=400 lr=3.16e-7 method=deyo cosines=10
  - scenario=label_shift samples=1280 lr=3.16e-3 method=source,deyo
  - scenario=label_shift samples=1280 lr=3.16e-3 method=retta method.ssm=false
  - scenario=label_shift samples=1280 lr=3.16e-3 method=retta method.estimator=ssm,eq15
  - scenario=label_shift samples=1280 lr=3.16e-3 method=retta method.balance=match_norm method.ssm_fraction=0.3,1,3
  - scenario=label_shift samples=1280 lr=3.16e-3 method=retta method.entropy_weight=0 method.tcc=false method.balance=match_norm method.ssm_fraction=1
  - scenario=batch_size_1 samples=400 lr=3.16e-5 method=source,deyo,retta
  - scenario=batch_size_1 samples=400 lr=3.16e-5 method=retta method.ssm=false
  - scenario=batch_size_1 samples=400 lr=3.16e-5 method=retta method.balance=match_norm method.ssm_fraction=1

hydra:
  sweeper:
    params:
      data: cifar10
      model: cifar_resnet20_gn
      model.checkpoint: results/runs/models/cifar_gn.safetensors
      corruption: "[gaussian_noise,defocus_blur,contrast]"
      seed: 0,1,2
