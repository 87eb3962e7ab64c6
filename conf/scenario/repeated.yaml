# The domains several times over, with no reset. It makes a long stream from few images.
defaults:
  - mild
  - _self_

name: repeated
schedule: recurring
rounds: 8
fresh_noise: true  # for generated corruptions; stored images come again as they are
