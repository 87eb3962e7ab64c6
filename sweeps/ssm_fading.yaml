# Fading score matching out at batch size 1, on the first corruption of each family.
defaults:
  - config
  - _self_

output: results/runs/ssm_fading
rows:
  - method=deyo
  - method=retta method.estimator=ssm method.fade_below=null,32
  - method=retta method.estimator=eq15
  - method=retta method.estimator=ssm method.balance=match_norm

hydra:
  sweeper:
    params:
      data: pocket
      model: pocket_gn,pocket_ln
      scenario: batch_size_1
      corruption: "[gaussian_noise,defocus_blur,snow,contrast]"
      samples: 512
      seed: 0,1,2
