defaults:
  - /method/margin@_here_
