"""Kafka, files and alert hooks. Imports nothing from ``priorwatch``."""
