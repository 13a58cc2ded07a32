from relevo.api.follow_ups import kept
from relevo.domain.options import Options
from relevo.domain.runs import Request


def test_a_follow_up_stays_on_its_branch_and_repository_and_keeps_no_grant_or_default():
    chosen = {"branch": "night", "repo": "https://example.com/shop.git", "budget": "team"}
    earlier = Request(text="Go.", workspace=None, options=Options(**chosen, allow_network=True, max_cost=5))
    assert kept(earlier, Options()) == chosen
