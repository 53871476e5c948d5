"""Each asset is computed by one typed function here. `graph.py` lists them, and `step.py` says how to read one."""
