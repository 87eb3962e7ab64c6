defaults:
  - speckle_noise
  - gaussian_blur
  - spatter
  - saturate
