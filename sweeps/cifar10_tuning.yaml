# The search behind cifar10.yaml, with four candidates a method: retta tune -cn cifar10_tuning
defaults:
  - config
  - _self_

output: results/runs/cifar10_tuning
ledger: results/cells/cifar10_tuning.csv
# A stream without resets visits each held-out corruption twice, since harm takes time to show.
rows:
  - scenario=mild method=source,norm
  - scenario=mild method=tent,eata,deyo,roid,retta lr=1e-4,1e-3,1e-2,0.1
  - scenario=mild method=sar lr=1e-3,1e-2,0.1,1
  - scenario=mild method=lame method.neighbours=1,2,5,25
  - scenario=mild method=t3a method.supports=2,10,20,50
  - scenario=continual,dirichlet domain=[speckle_noise,gaussian_blur,spatter,saturate,speckle_noise,gaussian_blur,spatter,saturate] method=source,norm
  - scenario=continual domain=[speckle_noise,gaussian_blur,spatter,saturate,speckle_noise,gaussian_blur,spatter,saturate] method=tent,eata,deyo,roid,retta lr=3e-4,1e-3,3e-3,3e-2
  - scenario=continual domain=[speckle_noise,gaussian_blur,spatter,saturate,speckle_noise,gaussian_blur,spatter,saturate] method=sar lr=3e-3,1e-2,3e-2,0.3
  - scenario=dirichlet domain=[speckle_noise,gaussian_blur,spatter,saturate,speckle_noise,gaussian_blur,spatter,saturate] method=tent,eata,deyo,roid,retta lr=1e-5,3e-4,1e-2,0.1
  - scenario=dirichlet domain=[speckle_noise,gaussian_blur,spatter,saturate,speckle_noise,gaussian_blur,spatter,saturate] method=sar lr=1e-4,3e-3,0.1,1
  - scenario=continual,dirichlet domain=[speckle_noise,gaussian_blur,spatter,saturate,speckle_noise,gaussian_blur,spatter,saturate] method=note method.statistics_rate=0.0005,0.005,0.05,0.3
  - scenario=continual,dirichlet domain=[speckle_noise,gaussian_blur,spatter,saturate,speckle_noise,gaussian_blur,spatter,saturate] method=rotta method.statistics_rate=0.05,0.3,0.9,1
  - scenario=continual,dirichlet domain=[speckle_noise,gaussian_blur,spatter,saturate,speckle_noise,gaussian_blur,spatter,saturate] method=lame method.neighbours=1,2,5,25
  - scenario=continual,dirichlet domain=[speckle_noise,gaussian_blur,spatter,saturate,speckle_noise,gaussian_blur,spatter,saturate] method=t3a method.supports=2,10,20,50

hydra:
  sweeper:
    params:
      data: cifar10
      model: cifar_resnet20
      batch_size: 64
      samples: 384
      tuned: results/tuned/cifar10.yaml
      method.estimator: ssm
