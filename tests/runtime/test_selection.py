from math import fsum

from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import trial
from epr_assets import PromptRetriever
from epr_assets.lm.local.lm import LocalLM
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.selection import as_set, cover
from epr_assets.runtime.template import Template

COPIES = [Example(f"wake me up number {n}", "alarm.set()") for n in range(5)]
WEEKLY = Example("water the plants each monday", "weekly.repeat(garden.water())")
ASKED = "wake me up each monday"


def test_a_set_gives_up_a_near_copy_for_an_example_of_the_rest_of_the_input():
    hits = [*COPIES, WEEKLY]
    assert as_set(hits, Example(ASKED), 2) == [COPIES[0], WEEKLY, *COPIES[1:]]
    assert as_set(hits, Example(ASKED), 1) == as_set(hits, Example(ASKED), 9) == hits
    assert as_set([], Example(ASKED), 2) == []


@given(st.lists(st.tuples(st.integers(0, 3), st.frozensets(st.integers(0, 6))), max_size=8), st.integers(0, 9))
def test_covering_equals_adding_everything_up_again_at_each_step(items, count):
    worth, shows = [float(one) for one, _ in items], [shown for _, shown in items]
    wanted, chosen = {part: 0.5 * (part % 3) for part in range(7)}, []
    while len(chosen) < min(count, len(items)):
        shown = frozenset().union(*(shows[at] for at in chosen))
        adds = {at: worth[at] + fsum(wanted[part] for part in shows[at] - shown) for at in range(len(items))}
        chosen.append(max((at for at in adds if at not in chosen), key=adds.get) if chosen else 0)
    assert cover(worth, shows, wanted, count) == set(chosen)


def test_the_selection_is_saved_and_keeps_to_scope_and_min_score(tiny_lm, tmp_path):
    others = [Example(f"other words {n} monday each", "other()", scope="b") for n in range(30)]
    pool = [*COPIES, Example(WEEKLY.input, WEEKLY.output, scope="a"), *others]
    packer = Packer(Template(), Tokens.from_model(tiny_lm), 999, 9, 2, False, selection="set")
    PromptRetriever(LexicalSearcher(pool, True, True), packer).save(tmp_path / "saved")
    loaded = PromptRetriever.load(tmp_path / "saved")

    def outputs(**options):
        return [one.output for one in loaded.demonstrations(ASKED, **options)]

    assert outputs(scope="a") == [WEEKLY.output, "alarm.set()"]
    assert outputs() == outputs(scope="a", min_score=loaded.select(ASKED)[0].score) == ["alarm.set()"] * 2


def test_signs_by_values_worked_out_on_paper():
    gold = Example("play jazz", "audio on jazz")
    shown = [Example("stop it", "audio off"), Example("play folk", "audio on folk")]
    assert list(trial.signs(gold, shown).values()) == [0, 1, 1]
    # Of "audio", "on" and "audio on", only the first is shown.
    assert list(trial.signs(gold, shown[:1]).values()) == [0, 0, 1 - 2 / 3]


def test_teacher_forcing_accepts_the_greedy_answer_alone(tiny_lm):
    lm, prompts = LocalLM(tiny_lm, "float32"), [f"{word}\t" for word in "wake me up at six in Paris to play".split()]
    answers = lm.generate(prompts, 1, stop="")
    prompt, answer = next(pair for pair in zip(prompts, answers, strict=True) if pair[1].isascii() and pair[1])
    assert trial.teacher_forced(tiny_lm, "float32", [prompt, prompt], [answer, f"~{answer}"]) == [1, 0]


def test_a_trial_shows_that_a_set_has_more_of_the_outputs_parts(workspace):
    def parts(selection):
        settings = ["data.demo_rows=1000", "evaluation.size=100", f"prompt.selection={selection}"]
        printed = CliRunner().invoke(
            trial.main, ["demo", *(f"--set={one}" for one in settings)], catch_exceptions=False
        )
        return float(printed.stdout.splitlines()[2].split("|")[6].split()[0])

    assert parts("set") > parts("top")
