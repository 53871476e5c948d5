"""Labels, recipes and encoders: what trains a retriever. It needs neither Dagster nor MLflow."""
