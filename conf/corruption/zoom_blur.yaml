zoom_blur: true
