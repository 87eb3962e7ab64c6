snow: true
