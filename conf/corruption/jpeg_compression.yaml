jpeg_compression: true
