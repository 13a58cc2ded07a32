import stat
import threading

from support.provider import Answer, call
from support.site import delegate, task
from support.terminal import Terminal

from relevo.cli.terminal.history import PrivateHistory

PROMPT = "Say what you want"


def test_a_conversation_with_a_question_a_change_and_each_command(site, provider, priced):
    write = call("write_file", path="a.txt", content="teal\n")
    provider.on("[root]", delegate(task("ui")), "It is teal.", write, "Written.")
    provider.on("[ui]", call("ask_human", question="Which colour?"), lambda request: request.results[0])
    with Terminal(site, "--session-max-cost", 2, columns=200) as chat:
        chat.shows(PROMPT).enter("/diff").shows("no run yet").enter("/nope").shows("no command /nope")
        chat.enter("[root] one\\").press("two\x1b\r\x1b[200~three\rfour\x1b[201~").enter("")
        chat.shows("ui asks:\nWhich colour?").shows("Your answer").enter("teal").shows("Complete")
        chat.enter("/tmp/notes say to write it").shows("See the changes: /diff")
        assert site.read("a.txt") == "teal\n"
        chat.enter("/diff").shows("+teal").enter("/undo").shows("Reverted a.txt")
        chat.enter("/cost").shows(f"of $2.00, {provider.billed:,} tokens, 6 calls, in 2 runs")
        chat.enter("/model nonsense").shows("provider/name").enter("/model anthropic/other").shows("now anthropic/")
        chat.enter("/help").shows("Alt-Enter")
        assert chat.press("\x04").status() == 0 and "relevo --session" in chat.text
    assert "one\ntwo\nthree\nfour" in provider.requests[0].prompt and "It is teal." in provider.requests[-1].text
    assert site.read("a.txt") is None and "teal" not in (site.home / "history").read_text()


def test_ctrl_c_stops_the_run_not_the_chat_and_a_later_chat_resumes_it(site, provider):
    provider.on("[root]", Answer("Never.", delay=100))
    with Terminal(site) as chat:
        chat.shows(PROMPT).enter("[root] go").shows("thinking").press("\x03\x03").shows("Go on: /resume")
        assert chat.enter("/quit").status() == 0
    provider.on("[root]", "At last.")
    with Terminal(site, "--session", "last") as chat:
        chat.shows("The last one is paused").shows(PROMPT).press("\x1b[A\x1b[A").shows("[root] go").press("\x03")
        chat.enter("/resume").shows("At last.").shows("Complete")


def test_typing_steers_and_what_comes_too_late_is_the_next_message(site, provider):
    typed = [threading.Event(), threading.Event()]

    def reply(request):
        if "too late" in request.text:
            return "Heard it after all."
        typed[request.turn].wait(40)
        return Answer(status=400, message="Refused.") if request.turn else call("list_files")

    provider.on("[root]", reply)
    with Terminal(site) as chat:
        chat.shows(PROMPT).enter("[root] go").shows("thinking").enter("in time").shows("reads this")
        typed[0].set()
        chat.until(lambda: len(provider.requests) == 2)
        chat.enter("too late").shows("reads this", 2)
        typed[1].set()
        chat.shows("Heard it after all.").shows("Complete")
    assert "The user adds: in time" in provider.requests[1].text and len(provider.requests) == 3
    assert provider.requests[2].text.count("in time") == 1


def test_history_is_private_and_holds_no_secret(tmp_path):
    history = PrivateHistory(tmp_path / "history", lambda text: text.replace("known-value", "[secret:KNOWN]"))
    secrets = ["known-value", "sk-proj-abcdefgh12345678", "hunter2hunter2", "correct-horse"]
    history.store_string("use {} or {} with DB_PASSWORD='{}' at postgres://me:{}@db/app".format(*secrets))
    (kept,) = history.load_history_strings()
    assert kept.startswith("use [secret:KNOWN] or ") and not any(secret in kept for secret in secrets)
    assert stat.S_IMODE((tmp_path / "history").stat().st_mode) == 0o600
