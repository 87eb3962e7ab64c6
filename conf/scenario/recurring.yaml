# The Dirichlet stream, several times over.
defaults:
  - dirichlet
  - _self_

name: recurring
schedule: recurring
rounds: 20
