elastic_transform: true
