speckle_noise: true
