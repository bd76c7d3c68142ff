"""The Kafka interface over kafka-python, which is pure Python."""
