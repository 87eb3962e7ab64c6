defaults:
  - /method/eta@_here_
