"""The assets are written out by stage: `data`, `scoring`, `methods`, `serving` and `report`."""
