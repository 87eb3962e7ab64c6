defocus_blur: true
