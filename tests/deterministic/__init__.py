"""Production workers on a fake Kafka and a virtual clock. One seed decides everything."""
