defaults:
  - /method/tent@_here_
