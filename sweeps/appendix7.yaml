# Appendix Table 7: sentiment, from Books to Electronics. Needs model.checkpoint and data.root.
defaults:
  - config
  - _self_

output: results/runs/appendix7
rows:
  - method=source data=amazon_books
  - method=source,tent,filter
  - method=retta method.ssm=false
  - method=retta method.tcc=false,true

hydra:
  sweeper:
    params:
      model: distilbert
      data: amazon_electronics
      corruption: none
      scenario: mild
      precision: tf32_conv
      seed: 0,1,2
