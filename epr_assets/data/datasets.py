"""These datasets need no entry in epr.toml."""

from epr_assets.data.break_qdmr import BREAK
from epr_assets.data.dataset import Dataset
from epr_assets.data.demo import Demo
from epr_assets.data.mtop import MTOP
from epr_assets.data.smcalflow import SMCALFLOW

BUILT_IN: dict[str, Dataset] = {"demo": Demo(), "break": BREAK, "mtop": MTOP, "smcalflow": SMCALFLOW}
