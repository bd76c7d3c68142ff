"""Joins the engine to files, Kafka, hooks and HTTP."""
