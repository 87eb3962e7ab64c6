# @package _global_
severity: 2
