"""The encoders run on torch here, to be trained, to index a pool, and to be exported for serving."""
