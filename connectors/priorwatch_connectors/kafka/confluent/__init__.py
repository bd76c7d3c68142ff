"""The Kafka interface over confluent-kafka, which wraps librdkafka."""
