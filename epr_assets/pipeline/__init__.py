"""This package runs steps. Fingerprinting, caching, planning and cleaning are written once here, for all of them."""
