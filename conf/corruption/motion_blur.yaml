motion_blur: true
