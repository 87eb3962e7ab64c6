# @package _global_
severity: 4
