shot_noise: true
