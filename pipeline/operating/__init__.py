"""Running against Kafka day by day: side topics, standby trainers, replay and promotion."""
