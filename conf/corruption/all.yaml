defaults:
  - noise
  - blur
  - weather
  - digital
