saturate: true
