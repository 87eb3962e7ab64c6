defaults:
  - /method/eata@_here_
