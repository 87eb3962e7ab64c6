defaults:
  - /method/sar@_here_
