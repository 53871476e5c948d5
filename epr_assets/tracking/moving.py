"""MLflow records the absolute path of each artifact, so the embedded store must be told when its folder has moved."""

from pathlib import Path

_PATHS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def follow_move(database: Path, artifacts: Path) -> None:
    """Point the database at the artifacts beside it. A copy of a project then never reads or writes the original's."""
    from sqlalchemy import NullPool, create_engine, text

    here = f"{artifacts.as_uri()}/"
    with create_engine(f"sqlite:///{database}", poolclass=NullPool).begin() as connection:
        ours = connection.execute(text("SELECT name, artifact_location FROM experiments WHERE name LIKE 'epr%'"))
        folders = {path.removesuffix(name) for name, path in ours if path.endswith(f"/mlflow/artifacts/{name}")}
        for old in folders - {here}:
            for table, columns in _PATHS.items():
                for column in columns:
                    update = f"UPDATE {table} SET {column} = replace({column}, :old, :new)"
                    connection.execute(text(update), {"old": old, "new": here})
