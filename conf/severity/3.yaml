# @package _global_
severity: 3
