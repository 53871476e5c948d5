"""The CSV files that we write are safe to open in a spreadsheet."""

from epr_assets.data.tables.write import write_csv


def test_text_that_looks_like_a_formula_stays_text_and_numbers_stay_numbers(tmp_path):
    rows = [["=1+1", -0.5], ["+x", -3], ["-rf", None], ["@x", "a=b"], ["\tx", "\rx"], ["é, b", "two\nlines"]]
    write_csv(tmp_path / "t.csv", ["=name", "value"], iter(rows))
    assert (tmp_path / "t.csv").read_bytes().decode().split("\r\n") == [
        "\ufeff'=name,value",
        "'=1+1,-0.5",
        "'+x,-3",
        "'-rf,",
        "'@x,a=b",
        "'\tx,\"'\rx\"",
        '"é, b","two\nlines"',
        "",
    ]
