contrast: true
