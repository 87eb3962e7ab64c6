gaussian_noise: true
