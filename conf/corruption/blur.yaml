defaults:
  - defocus_blur
  - glass_blur
  - motion_blur
  - zoom_blur
