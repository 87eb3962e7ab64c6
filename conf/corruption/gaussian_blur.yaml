gaussian_blur: true
