"""Ids to rows: a RAM cache over RocksDB, with atomic commits, eviction, erasure and backups."""
