import subprocess
import sys

from relevo.models.prices import PriceList


def test_a_price_looked_up_today_does_not_load_the_list_again(tmp_path):
    listed = PriceList(tmp_path)["openai/gpt-4.1"]
    code = (
        "import pathlib, sys; from relevo.models.prices import PriceList;"
        " print(PriceList(pathlib.Path(sys.argv[1]))['openai/gpt-4.1'], 'genai_prices' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    assert listed[1] and printed == f"{listed} False\n"


def test_an_old_or_broken_cache_is_not_believed(tmp_path):
    listed = PriceList(None)["openai/gpt-4.1"]
    for content in ('{"2020-01-01 1 1": {"openai/gpt-4.1": [5, []]}}', '{"cut'):
        (tmp_path / "prices.json").write_text(content)
        assert PriceList(tmp_path)["openai/gpt-4.1"] == listed
