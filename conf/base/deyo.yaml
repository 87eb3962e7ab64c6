defaults:
  - /method/deyo@_here_
