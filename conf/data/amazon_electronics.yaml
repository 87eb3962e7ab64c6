defaults:
  - _self_
  - override /base@_global_.base: filter
  - override /model@_global_.model: distilbert
  - override /corruption@_global_.corruption: none

name: amazon_electronics
_target_: retta.data.reviews.Reviews
root: ${in_data_root:reviews_Electronics_5.json.gz,Electronics_5.json.gz,Electronics.jsonl.gz,electronics.json.gz}
names: [reviews_Electronics_5.json.gz, Electronics_5.json.gz, Electronics.jsonl.gz, electronics.json.gz]
split: all
limit: 50000  # ours: the paper does not say how many it used
