"""From a request to results: plugins, planning, shards and known failures."""
