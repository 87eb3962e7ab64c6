# Images of other classes among the known ones, and no reset.
defaults:
  - mild
  - _self_

name: open_set
schedule: continual
outliers: null  # the folder or file that holds them
outlier_share: 0.5
