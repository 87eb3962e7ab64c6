# The study's second round, on held-out corruptions. In the first, score matching's gradient was
# about at right angles to the supervised one. Is that the noise of one random direction, which
# ssm_vr lessens, or its sign, which eq15 turns? Each gets the entropy's weight.
defaults:
  - config
  - _self_

output: results/runs/ssm_follow_up
ledger: results/cells/ssm_follow_up.csv
rows:
  - model=cifar_resnet20 scenario=continual samples=384 tuned=results/tuned/cifar10.yaml method.ssm=false
  - model=cifar_resnet20 scenario=continual samples=384 tuned=results/tuned/cifar10.yaml method.balance=match_norm method.ssm_fraction=1 method.estimator=ssm,ssm_vr,eq15
  - model=cifar_resnet20_gn model.checkpoint=results/runs/models/cifar_gn.safetensors scenario=label_shift samples=1280 lr=3.16e-3 method.ssm=false
  - model=cifar_resnet20_gn model.checkpoint=results/runs/models/cifar_gn.safetensors scenario=label_shift samples=1280 lr=3.16e-3 method.balance=match_norm method.ssm_fraction=1 method.estimator=ssm,ssm_vr,eq15

hydra:
  sweeper:
    params:
      data: cifar10
      method: retta
      corruption: "[speckle_noise,gaussian_blur,spatter]"
      seed: 0,1,2
