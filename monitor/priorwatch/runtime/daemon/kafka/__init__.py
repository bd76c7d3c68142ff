"""The Kafka daemon: scorers in one consumer group, and one learner elected by another."""
