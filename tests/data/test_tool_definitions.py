"""Tools' definitions: read from a file or a log, or derived from calls."""

import json

import pytest

from epr_assets.data.tools import read_tools_file
from epr_assets.errors import EprError
from tests.data.logs import CALL, FUNCTION, RING, SCHEMA, TOOL, called, chat, dataset, write

pytestmark = pytest.mark.usefixtures("one_input_is_enough")


@pytest.mark.parametrize(
    "written",
    [
        [TOOL],
        {"model": "m", "tools": [TOOL]},
        {"functions": [FUNCTION]},
        FUNCTION,
        [{"type": "function", **FUNCTION}],
        [{"name": "ring", "description": "Set an alarm.", "input_schema": SCHEMA, "cache_control": {}}],
    ],
)
def test_every_form_of_a_definition_becomes_openais(tmp_path, written):
    (tmp_path / "tools.json").write_text(json.dumps(written), encoding="utf-8-sig")
    assert read_tools_file(tmp_path / "tools.json") == [TOOL]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "defines no tools"),
        ('{"tools": []}', "defines no tools"),
        ('[{"name": "a"}', "not valid JSON"),
        ('```json\n[{"name": "a"}]\n```', "Markdown code fence"),
        ('"ring"', "not a list"),
        ('[{"name": "a"}, {"description": "b"}]', "tool 2 has no name"),
        ('[{"name": "a"}, {"name": "a"}]', "2 tools are called 'a'"),
        ('[{"type": "web_search"}]', "of the type 'web_search'"),
        ('[{"name": "a", "parameters": {"at": {"type": "integer"}}}]', "not the JSON Schema of an object"),
        ('[{"name": "a", "parameters": {"properties": ["at"]}}]', "not the JSON Schema of an object"),
        ('[{"name": "a", "description": 1}]', "is not text"),
    ],
)
def test_a_bad_file_of_tools_is_refused_by_its_cause(tmp_path, text, message):
    (tmp_path / "tools.json").write_text(text)
    with pytest.raises(EprError, match=rf"tools\.json: .*{message}"):
        read_tools_file(tmp_path / "tools.json")


def test_tools_are_derived_from_the_training_rows_calls_alone(tmp_path):
    arguments = [{"at": 7, "days": ["mo"], "loud": True}, {"at": 7.5, "why": None, "loud": "very"}]
    rows = [{"messages": chat(f"ask {n}", called(("ring", arguments[n % 2])))} for n in range(10)]
    write(tmp_path / "dev.jsonl", [{"messages": chat("a", called(("nap", "")))}])
    properties = {
        "at": {"type": "number"},
        "days": {"type": "array", "items": {"type": "string"}},
        "loud": {"type": ["boolean", "string"]},
        "why": {"type": "string"},
    }
    function = {"name": "ring", "parameters": {"type": "object", "properties": properties}}
    assert dataset(tmp_path, rows, dev="dev.jsonl").setups[""].tools == [{"type": "function", "function": function}]


def test_each_row_has_its_own_tools_though_equal_ones_are_read_once(tmp_path):
    other = {"type": "function", "function": FUNCTION | {"description": "Old."}}
    lists = [[TOOL], [TOOL], None, [other], [], [TOOL]]
    rows = [{"messages": chat(f"ask {n}", CALL), "tools": tools} for n, tools in enumerate(lists)]
    assert [example.request.tools for example in dataset(tmp_path, rows).file("train").examples] == lists


def test_a_table_has_tools_only_from_a_file_and_a_system_column_only_if_it_is_named(tmp_path):
    table = [{"input": f"ask {n}", "output": RING, "system": "Be brief."} for n in range(3)]
    tools = write(tmp_path / "tools.json", [TOOL]).name
    assert dataset(tmp_path, table).setups[""] == ("", ())
    assert dataset(tmp_path, table, tools=tools).setups[""] == ("", [TOOL])
    assert dataset(tmp_path, table, tools=tools, system="system").setups[""] == ("Be brief.", [TOOL])
