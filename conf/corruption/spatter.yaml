spatter: true
