defaults:
  - _self_
  - override /base@_global_.base: filter
  - override /model@_global_.model: distilbert
  - override /corruption@_global_.corruption: none

name: amazon_books
_target_: retta.data.reviews.Reviews
root: ${in_data_root:reviews_Books_5.json.gz,Books_5.json.gz,Books.jsonl.gz,books.json.gz}
names: [reviews_Books_5.json.gz, Books_5.json.gz, Books.jsonl.gz, books.json.gz]
split: validation
limit: 50000  # ours: the paper does not say how many it used
