"""One module for each kind of asset: what it reads, how it is computed, and what it shows."""
