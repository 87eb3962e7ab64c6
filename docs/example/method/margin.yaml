name: margin
title: Margin
_target_: margin.Margin
least_margin: 0.5
