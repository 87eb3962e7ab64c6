glass_blur: true
