frost: true
