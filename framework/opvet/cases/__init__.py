"""Building and checking typed cases, and making their inputs."""
