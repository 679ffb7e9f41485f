"""The engine at work on Faust and Kafka."""
