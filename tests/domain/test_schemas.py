import pytest

from relevo.domain.schemas import report_fault, schema_fault


@pytest.mark.parametrize("schema", [{"type": "colour"}, {"$ref": "#/nowhere"}, {"pattern": "("}])
def test_a_broken_schema_is_named(schema):
    assert schema_fault(schema)


def test_a_remote_reference_is_not_fetched(provider):
    provider.pages["/schema"] = {"type": "object"}
    assert "must hold all" in schema_fault({"$ref": f"{provider.url}/schema"}) and not provider.connections


@pytest.mark.parametrize("report", ["NaN", '"\\ud800"', "[" * 100_000, "{} and more"])
def test_only_strict_json_is_a_report(report):
    assert "not JSON" in report_fault(report, {})


def test_a_fault_names_its_place():
    schema = {"properties": {"sizes": {"items": {"type": "integer"}}}}
    assert report_fault('```JSON\n{"sizes": [1]}\n```', schema) is None
    assert report_fault('{"sizes": [1, "two"]}', schema).endswith("at /sizes/1")


def test_a_pattern_that_backtracks_without_end_still_gives_a_verdict():
    assert "does not match" in report_fault(f'"{"a" * 60}!"', {"pattern": "^(a+)+$"})
