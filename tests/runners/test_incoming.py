from types import SimpleNamespace

import pytest

from relevo.domain.secrets import Secrets
from relevo.runners.coding_cli.incoming import Incoming

KEY, MASK = "sk_live_dummy91c2d7aa31", "[secret:SHOP_KEY]"


@pytest.mark.parametrize("end", ["\n", "\\n"])
@pytest.mark.parametrize(("matched", "added"), [(f"-A = '{MASK}'", KEY), (" # a line that any file may hold", MASK)])
def test_a_patch_gets_a_secret_only_if_it_fits_no_file_without_it(tmp_path, end, matched, added):
    """It may be run in another folder, on a file of the same name."""
    (tmp_path / "a.py").write_text(f"A = '{KEY}'\n")
    incoming = Incoming(SimpleNamespace(root=tmp_path, secrets=Secrets({"SHOP_KEY": KEY})))
    patch = end.join(["*** Update File: a.py", "@@", matched, f"+B = '{MASK}'", "*** End Patch"])
    (event,) = incoming.passed(
        {"type": "response.output_item.done", "item": {"type": "custom_tool_call", "input": patch}}
    )
    assert f"+B = '{added}'" in event["item"]["input"]
