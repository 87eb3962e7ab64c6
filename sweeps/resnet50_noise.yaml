# Does score matching help the paper's ResNet-50 under Gaussian noise, where the paper claims most?
# The settings are the paper's, and the stream has 160 steps.
#
# The rule: a sign of score matching shows the paper's effect if ReTTA with it is ahead of
# DeYO + TCC over the whole stream, with a 95% interval over the images that is above zero. If one
# sign does and the other does not, that sign becomes the default for images.
defaults:
  - config
  - _self_

output: results/runs/resnet50_noise
ledger: results/cells/resnet50_noise.csv
rows:
  - method=deyo
  - method=retta method.ssm=false
  - method=retta method.tcc=false method.estimator=ssm
  - method=retta method.estimator=ssm,eq15

hydra:
  sweeper:
    params:
      data: imagenet
      data.root: imagenet-val
      data.partial: true
      model: resnet50_bn
      corruption: gaussian_noise
      scenario: repeated
      samples: 1280
      fuse: true
