defaults:
  - snow
  - frost
  - fog
  - brightness
