# @package _global_
severity: 1
