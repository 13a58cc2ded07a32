"""The support desk, tested with no key and no network: pytest test_support.py"""

import runpy
from pathlib import Path

from fastapi.testclient import TestClient

from relevo.testing import ScriptedModel, call

make_app = runpy.run_path(str(Path(__file__).with_name("support.py")))["make_app"]
SOLVED = {"text": "Done.", "solved": True}


def desk(model, tmp_path):
    return TestClient(make_app(model=model, env={"RELEVO_HOME": str(tmp_path)}))


def test_a_refund_waits_for_staff_and_covers_only_the_customers_own_orders(tmp_path):
    model = ScriptedModel([call("orders"), call("refund", order=7), SOLVED])
    with desk(model, tmp_path) as client:
        (approval,) = client.post("/customers/c1/messages", json={"text": "Refund me."}).json()["approvals"]
        assert (approval["tool"], approval["arguments"]) == ("refund", {"order": 7})
        first, again = (client.post(f"/approvals/{approval['id']}", json={"text": "yes"}) for _ in range(2))
        assert (first.json()["reply"], again.status_code) == (SOLVED, 400)
    results = [message.text.splitlines()[-1] for message in model.requests[-1].messages[2::2]]  # after any remark
    assert results == ['{"7":"delivered"}', "Refunded."]


def test_a_conversation_goes_on_only_for_its_own_customer(tmp_path):
    with desk(model := ScriptedModel([SOLVED, SOLVED]), tmp_path) as client:
        session = client.post("/customers/c1/messages", json={"text": "I live at 1 Elm Road."}).json()["session"]
        for given in session, "last":
            assert client.post("/customers/c2/messages", json={"text": "Where?", "session": given}).status_code == 400
        client.post("/customers/c1/messages", json={"text": "Where?", "session": session})
    assert "Elm Road" in model.requests[-1].messages[0].text


def test_one_customers_spent_budget_stops_nobody_else(tmp_path):
    model = ScriptedModel(lambda request: SOLVED, input_price=200)
    with desk(model, tmp_path) as client:

        def ask(customer):
            return client.post(f"/customers/{customer}/messages", json={"text": "Hello?"}).json()["status"]

        statuses = [ask("c1") for _ in range(30)]
        assert (statuses[0], statuses[-1], ask("c2")) == ("complete", "partial", "complete")
