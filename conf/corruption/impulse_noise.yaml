impulse_noise: true
