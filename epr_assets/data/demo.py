"""The `demo` dataset: commands to a home assistant and the calls that they mean, made from model-written patterns.

Each call can be asked for in several ways, and the calls share their rooms, times and small talk. So an example
that shares many words with an input often shows the wrong call, and the choice of examples matters.
"""

import random
from pathlib import Path

from epr_assets.data.dataset import Dataset, Rows, Split
from epr_assets.runtime.example import Example
from epr_assets.settings import DataSettings

_CALLS = {
    "lamp.on({room})": ("light up the {room}", "it is too dark in the {room}", "switch the {room} lights on"),
    "lamp.off({room})": ("kill the lights in the {room}", "darken the {room}", "switch the {room} lights off"),
    "lamp.dim({room}, {n})": ("soften the {room} lights to {n}", "set the {room} brightness to {n}"),
    "heat.up({room})": ("it is too cold in the {room}", "warm the {room}", "I am freezing in the {room}"),
    "heat.down({room})": ("it is too hot in the {room}", "cool the {room}", "I am sweating in the {room}"),
    "heat.to({n}, {room})": ("make it {n} degrees in the {room}", "set the {room} thermostat to {n}"),
    "heat.read({room})": ("how warm is the {room}", "tell me the temperature in the {room}"),
    "bolt({room}, true)": ("lock the {room}", "secure the {room} door", "keep everyone out of the {room}"),
    "bolt({room}, false)": ("unlock the {room}", "open the {room} door", "let me into the {room}"),
    "robot.go({room})": ("vacuum the {room}", "there are crumbs in the {room}", "sweep the {room} floor"),
    "audio({music}, {room})": ("play {music} in the {room}", "fill the {room} with {music}"),
    "audio.mute({room})": ("it is too loud in the {room}", "silence the {room}", "stop the music in the {room}"),
    "cart.add({item}, {n})": ("order {n} {item}", "we need {n} more {item}", "put {n} {item} on the list"),
    "cart.drop({item})": ("we have enough {item}", "take {item} off the list", "cancel the {item}"),
    "stock({item})": ("how many {item} are left", "do we have any {item}", "count the {item}"),
    "egg_timer({n})": ("count down {n} minutes", "ping me in {n} minutes", "set a timer to {n}"),
}
_WORDS = {
    "room": "kitchen bedroom garage attic study hall cellar nursery porch lounge pantry bathroom office shed".split(),
    "music": "jazz blues opera techno folk reggae soul punk disco".split(),
    "item": "apples candles batteries eggs lemons napkins onions sponges bagels towels carrots stamps".split(),
    "n": [str(n) for n in range(2, 60)],
    "day": "monday tuesday wednesday thursday friday saturday sunday".split(),
    "hour": [str(hour) for hour in range(1, 13)],
}
_TIMINGS = (
    ("{}", "{}"),
    ("{}", "{}"),
    ("{} at {hour}", "at({hour}, {})"),
    ("{} every {day}", "weekly({day}, {})"),
    ("each {day}, {}", "weekly({day}, {})"),
    ("{} once I leave", "away({})"),
    ("when nobody is home, {}", "away({})"),
)
_OPENINGS = ("", "", "please ", "hey house, ", "before I forget, ", "one more thing, ", "do me a favour and ")
_CLOSINGS = ("", "", " please", ", thanks", " if you can", ", that would be great")
_EVALUATION_ROWS = 1000


class Demo(Dataset):
    def read(self, split: Split, settings: DataSettings, downloads: Path) -> Rows:
        rows = settings.demo_rows if split == "train" else _EVALUATION_ROWS
        return Rows(generate(split, rows), f"{rows:,} synthetic {split} rows")


def generate(split: Split, rows: int) -> list[Example]:
    """Make any number of rows, always the same ones; a longer list starts with the shorter one."""
    rng = random.Random(f"demo {split}")
    return [_example(rng) for _ in range(rows)]


def _example(rng: random.Random) -> Example:
    words = {slot: rng.choice(choices) for slot, choices in _WORDS.items()}
    call, wordings = rng.choice(list(_CALLS.items()))
    said, wrapper = rng.choice(_TIMINGS)
    request = said.format(rng.choice(wordings).format(**words), **words)
    return Example(
        rng.choice(_OPENINGS) + request + rng.choice(_CLOSINGS), wrapper.format(call.format(**words), **words)
    )
