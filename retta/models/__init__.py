"""Classifiers: loading their weights and preparing their inputs."""
