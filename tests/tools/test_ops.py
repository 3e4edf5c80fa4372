import json

from support import ROOT, cli


def test_it_lists_every_operator_with_its_types():
    rows = {row["op"]: row["types"] for row in json.loads(cli("ops", "--json").stdout)}
    assert len(rows) >= 150
    assert rows["And"] == ["bool"]
    assert {"float16", "int16"} <= set(rows["MaxPool"])


def test_with_a_backend_it_lists_what_that_supports():
    example = ROOT / "plugins" / "opvet-example" / "opvet_example.py"
    output = cli("ops", "-b", "example", "--plugin", example, "--op", "gemm", "--op", "Relu").stdout
    assert [line.split() for line in output.splitlines()[2:4]] == [["Gemm", "float32/16", "bfloat16"], ["Relu", "-"]]
