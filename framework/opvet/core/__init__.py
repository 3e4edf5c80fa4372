"""What every other layer shares: cases, results, types, and the blocks that allowances are made of."""
