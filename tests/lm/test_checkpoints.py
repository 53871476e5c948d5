"""Each kind of checkpoint either scores as a causal LM, or is refused by cause."""

import pytest
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertForMaskedLM
from transformers.models.auto import tokenization_auto

from epr_assets import hashing
from epr_assets.errors import EprError
from epr_assets.lm.local.lm import LocalLM
from epr_assets.models.loading import context_size
from epr_assets.models.pins import pinned_revision
from epr_assets.runtime.packing import Tokens
from tests.tiny_encoder import save_tiny_t5
from tests.tiny_models import load, needing_custom_code, save_tiny_lm

PAIRS = [("call\n", "wake me", " up")]


def without_head(name, folder):
    AutoModel.from_pretrained(name).save_pretrained(folder)
    load(name)[0].save_pretrained(folder)
    return str(folder)


def test_a_checkpoint_without_an_lm_head_is_refused(tiny, tmp_path):
    with pytest.raises(EprError, match=r"has no LM head.*lm_head\.weight"):
        LocalLM(without_head(tiny("llama"), tmp_path))


def test_a_head_that_is_tied_to_the_embeddings_need_not_be_stored(tiny, tmp_path):
    assert LocalLM(without_head(tiny("gpt2"), tmp_path)).score(PAIRS) == LocalLM(tiny("gpt2")).score(PAIRS)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_masked_lm_is_refused(tiny_encoder, tmp_path, dtype):
    BertForMaskedLM.from_pretrained(tiny_encoder).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_encoder).save_pretrained(tmp_path)
    with pytest.raises(EprError, match="both directions"):
        LocalLM(str(tmp_path), dtype)


def test_an_encoder_decoder_is_refused(tmp_path):
    with pytest.raises(EprError, match="encoder-decoder"):
        LocalLM(save_tiny_t5(tmp_path))


@pytest.mark.parametrize("read", [LocalLM, Tokens.from_model, lambda name: context_size(name, "main")])
def test_custom_code_is_refused_without_a_question(tiny, tmp_path, capfd, read):
    with pytest.raises(EprError, match="needs custom code"):
        read(needing_custom_code(tiny("llama"), tmp_path))
    assert capfd.readouterr().out == ""


def test_mistrals_own_tokenizer_library_is_not_used(tiny, monkeypatch):
    name = tiny("mistral")
    expected = LocalLM(name).score(PAIRS), len(load(name)[0].encode("wake me up"))
    # This is how transformers chooses once mistral-common is installed, for a model that has a tekken.json.
    monkeypatch.setitem(tokenization_auto.TOKENIZER_MAPPING_NAMES, "mistral", "MistralCommonBackend")
    monkeypatch.setattr(
        tokenization_auto, "_use_mistral_format", lambda _, mistral_format, **__: mistral_format is None
    )
    assert (LocalLM(name).score(PAIRS), Tokens.from_model(name).count("wake me up")) == expected


@pytest.mark.parametrize(
    ("architecture", "options", "expected"),
    [
        ("mpt", {"max_seq_len": 77}, 77),
        ("gpt2", {"n_positions": 77}, 77),
        ("rwkv", {"context_length": 77}, 77),
        ("whisper", {"max_target_positions": 77}, 77),
        ("xlnet", {}, None),
        ("mamba", {}, None),
    ],
)
def test_the_context_limit_is_found_under_each_of_its_names(tmp_path, architecture, options, expected):
    AutoConfig.for_model(architecture, **options).save_pretrained(tmp_path)
    assert context_size(str(tmp_path), "main") == expected


def test_mpt_scores_and_answers_up_to_its_limit(tmp_path):
    lm = LocalLM(save_tiny_lm(tmp_path, "mpt"), "float32")
    assert lm.score([("", " me" * 15, " me")])[0] < 0
    assert lm.generate([" me" * 14], 8, stop="") == lm.generate([" me" * 14], 2, stop="")
    with pytest.raises(EprError, match="context holds 16"):
        lm.score([("", " me" * 16, " me")])


class TestRevisionOfAFolder:
    @pytest.fixture
    def folder(self, tmp_path):
        for file in ("config.json", ".gitattributes"):
            self.write(tmp_path / "model" / file, file)
        return tmp_path / "model"

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def revision(self, folder):
        return pinned_revision(str(folder), folder.parent / "pins")

    def pin_of_the_top_level(self, folder):
        found = {file: (folder / file).stat() for file in (".gitattributes", "config.json")}
        state = [(file, stat.st_size, stat.st_mtime_ns) for file, stat in found.items()]
        return folder.parent / "pins" / f"{hashing.fingerprint(str(folder), state)}.json"

    def test_a_flat_folder_keeps_its_revision_and_pin_whatever_hidden_folders_hold(self, folder):
        self.write(folder / ".git" / "HEAD", "main")
        digests = [hashing.file_digest(folder / file) for file in (".gitattributes", "config.json")]
        assert self.revision(folder) == hashing.fingerprint(*digests)
        assert list((folder.parent / "pins").iterdir()) == [self.pin_of_the_top_level(folder)]

    def test_any_change_in_a_subfolder_is_a_new_revision(self, folder):
        seen = [self.revision(folder)]
        for text in ("mean", "lasttoken"):
            self.write(folder / "1_Pooling" / "config.json", text)
            seen.append(self.revision(folder))
        (folder / "1_Pooling").rename(folder / "2_Pooling")
        assert len({*seen, self.revision(folder)}) == 4
