# @package _global_
severity: 5
