defaults:
  - /method/filter@_here_
