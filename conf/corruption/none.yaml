none: true
