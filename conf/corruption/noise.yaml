defaults:
  - gaussian_noise
  - shot_noise
  - impulse_noise
