brightness: true
