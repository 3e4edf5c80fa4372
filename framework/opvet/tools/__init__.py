"""What builds on the engine: audit, shrink, explore, bench and diff."""
