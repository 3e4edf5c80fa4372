"""Says what an error looks like when the evidence is clear, and otherwise says nothing."""
