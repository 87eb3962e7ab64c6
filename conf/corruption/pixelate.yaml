pixelate: true
