"""Where state lives: the RocksDB store, its cache, timers and the stored format."""
