fog: true
