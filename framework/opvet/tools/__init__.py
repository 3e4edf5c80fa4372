"""What builds on the engine: auditing, shrinking, exploring, timing, comparing and merging, and starter files."""
