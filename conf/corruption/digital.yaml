defaults:
  - contrast
  - elastic_transform
  - pixelate
  - jpeg_compression
