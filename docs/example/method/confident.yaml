name: confident
title: Confident
_target_: confident.Confident
momentum: 0.9
