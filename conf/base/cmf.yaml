defaults:
  - /method/cmf@_here_
