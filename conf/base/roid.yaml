defaults:
  - /method/roid@_here_
